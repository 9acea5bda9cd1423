//! The command line of a benchmark program, in any language:
//!
//! | arguments | output |
//! |---|---|
//! | `list` | A line `IMPLEMENTATION ROUTINE [LARGEST_SIZE]` for each entry. |
//! | `IMPLEMENTATION ROUTINE SIZE OPERATIONS` | `QUANTITY CHECKSUM` |
//! | `IMPLEMENTATION ROUTINE ADDRESS`, for a server | `listening on IP:PORT`; it then serves until it is killed. |

use std::error::Error;
use std::io;
use std::net::SocketAddr;

use crate::{Params, Routine, Sample};

/// One implementation of one routine.
#[derive(Debug)]
pub struct Entry {
    implementation: &'static str,
    routine: Routine,
    largest_size: u64,
    body: Body,
}

#[derive(Debug)]
enum Body {
    Run(fn(Params) -> Sample),
    Serve(fn(SocketAddr) -> io::Result<()>),
}

impl Entry {
    /// An implementation of a routine that measures itself.
    pub fn new(implementation: &'static str, routine: Routine, run: fn(Params) -> Sample) -> Self {
        Self { implementation, routine, largest_size: u64::MAX, body: Body::Run(run) }
    }

    /// An implementation of [`Routine::Http`].
    pub fn server(implementation: &'static str, serve: fn(SocketAddr) -> io::Result<()>) -> Self {
        let body = Body::Serve(serve);
        Self { implementation, routine: Routine::Http, largest_size: u64::MAX, body }
    }

    /// Declares the largest size that can run. Past it, the driver says so and prints no row.
    pub fn up_to(self, largest_size: u64) -> Self {
        Self { largest_size, ..self }
    }
}

/// The `main` of a program that offers `entries`.
pub fn main(entries: &[Entry]) -> Result<(), Box<dyn Error>> {
    const USAGE: &str = "expected `list`, or IMPLEMENTATION ROUTINE (SIZE OPERATIONS | ADDRESS)";
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if arguments == ["list"] {
        for entry in entries {
            println!("{} {} {}", entry.implementation, entry.routine.name(), entry.largest_size);
        }
        return Ok(());
    }
    let [implementation, routine, rest @ ..] = &arguments[..] else { return Err(USAGE.into()) };
    let entry = entries
        .iter()
        .find(|entry| entry.implementation == implementation && entry.routine.name() == routine)
        .ok_or_else(|| format!("no routine `{routine}` for `{implementation}`; see `list`"))?;
    match (&entry.body, rest) {
        (Body::Run(run), [size, operations]) => {
            let sample = run(Params { size: size.parse()?, operations: operations.parse()? });
            println!("{} {}", sample.quantity, sample.checksum);
        }
        (Body::Serve(serve), [address]) => serve(address.parse()?)?,
        _ => return Err(USAGE.into()),
    }
    Ok(())
}

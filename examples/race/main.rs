//! Finds a race in a variant of the login server, shrinks it and says how to replay it.
//!
//! ```sh
//! cargo run -p cokern-examples --example race             # fails, with a trace
//! cargo run -p cokern-examples --example race -- --fixed  # passes 10,000 seeds
//! ```

use std::io::{self, Write};
use std::process::ExitCode;

use cokern_examples::{login, race};
use cokern_mock::Simulation;

fn main() -> ExitCode {
    let create = match &Vec::from_iter(std::env::args_os().skip(1))[..] {
        [] => race::check_then_set,
        [flag] if flag == "--fixed" => login::set_if_new,
        _ => {
            eprintln!("usage: race [--fixed]");
            return ExitCode::from(2);
        }
    };
    let (text, status) = match Simulation::new()
        .seeds(0..10_000)
        .run(|sim| race::two_clients_want_one_name(sim, create))
    {
        Ok(summary) => (summary.to_string(), ExitCode::SUCCESS),
        Err(report) => (report.to_string(), ExitCode::FAILURE),
    };
    writeln!(io::stdout(), "{text}").map_or(ExitCode::FAILURE, |()| status)
}

//! Answers each connection in capitals, on a thread of its own, and logs the request in a file.

use std::collections::HashSet;
use std::io::{Read, Result, Write};
use std::net::TcpListener;
use std::time::{Instant, SystemTime};
use std::{fs, thread};

fn main() -> Result<()> {
    // Each of these differs from one real run to the next.
    println!("{:?} {:?} {:?}", HashSet::<u8>::from_iter(0..16), Instant::now(), SystemTime::now());
    for stream in TcpListener::bind("0.0.0.0:7000")?.incoming() {
        let mut stream = stream?;
        thread::spawn(move || -> Result<()> {
            let mut request = String::new();
            stream.read_to_string(&mut request)?;
            let mut log = fs::OpenOptions::new().create(true).append(true).open("/tmp/requests")?;
            log.write_all(request.as_bytes())?;
            stream.write_all(request.to_uppercase().as_bytes())
        });
    }
    Ok(())
}

//! A register that three nodes keep by Raft. The same code runs as real processes and in the simulator.
//!
//! ```sh
//! nodes="127.0.0.1:7001 127.0.0.1:7002 127.0.0.1:7003"
//! for id in 0 1 2; do cargo run -p cokern-examples --example raft -- node $id /tmp/raft-$id $nodes & done
//! cargo run -p cokern-examples --example raft -- check 100 $nodes  # Kill a node meanwhile.
//! cargo run -p cokern-examples --example raft -- simulate
//! ```
//!
//! It leaves out snapshots and changes of membership, so its log only grows.

mod client;
mod message;
mod node;
mod scenario;
mod storage;

use std::path::Path;

use anyhow::{Result, bail, ensure};

const USAGE: &str =
    "usage: raft node ID DIRECTORY ADDR... | raft check OPERATIONS ADDR... | raft simulate";

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    match (arguments.first().map(String::as_str), arguments.get(1..).unwrap_or_default()) {
        (Some("node"), [id, directory, nodes @ ..]) => {
            let (id, directory, nodes) = (id.parse()?, directory.clone(), nodes.to_vec());
            ensure!(id < nodes.len(), "ID counts from 0, and there are {} addresses", nodes.len());
            let complain = |error| eprintln!("the node starts again: {error}");
            Ok(cokern_polling::run(move |cx| {
                node::serve(cx, id, Path::new(&directory), &nodes, complain)
            })??)
        }
        (Some("check"), [count, nodes @ ..]) if !nodes.is_empty() => {
            let (count, nodes) = (count.parse()?, nodes.to_vec());
            let history = cokern_polling::run(move |cx| client::exercise(cx, &nodes, count))??;
            ensure!(history.is_linearizable(), "no order of the operations explains {history:?}");
            println!("linearizable");
            Ok(())
        }
        (Some("simulate"), []) => {
            println!("{}", cokern_mock::Simulation::new().run(scenario::everything_goes_wrong)?);
            Ok(())
        }
        _ => bail!(USAGE),
    }
}

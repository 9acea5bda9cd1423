//! Finds a race in a variant of the login server, shrinks it and says how to replay it.
//!
//! ```sh
//! cargo run -p cokern-examples --example race                    # fails, with a trace
//! cargo run -p cokern-examples --example race -- --fixed         # passes 10,000 seeds
//! cargo run -p cokern-examples --example race -- --real          # fails, against `redis-server`
//! cargo run -p cokern-examples --example race -- --real --fixed  # passes 200 seeds
//! ```

use std::io::{self, Write};
use std::process::ExitCode;

use cokern_examples::login::{self, Create};
use cokern_examples::race;
use cokern_mock::{Sim, Simulation};

fn main() -> ExitCode {
    let mut arguments = pico_args::Arguments::from_env();
    let (is_real, is_fixed) = (arguments.contains("--real"), arguments.contains("--fixed"));
    if !arguments.finish().is_empty() {
        eprintln!("usage: race [--real] [--fixed]");
        return ExitCode::from(2);
    }
    let create = if is_fixed { login::set_if_new } else { race::check_then_set };
    let (scenario, runs): (fn(&Sim, Create), _) = match is_real {
        false => (race::two_clients_want_one_name, 10_000),
        #[cfg(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"))]
        true => (race::with_real_redis, 200),
        #[cfg(not(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu")))]
        true => {
            eprintln!("race: --real needs Linux on x86-64, with glibc");
            return ExitCode::from(2);
        }
    };
    let (text, status) = match Simulation::new().runs(runs).run(|sim| scenario(sim, create)) {
        Ok(summary) => (summary.to_string(), ExitCode::SUCCESS),
        Err(report) => (report.to_string(), ExitCode::FAILURE),
    };
    writeln!(io::stdout(), "{text}").map_or(ExitCode::FAILURE, |()| status)
}

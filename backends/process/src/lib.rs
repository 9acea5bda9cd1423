//! Unmodified Linux programs as hosts of [cokern's simulator](cokern_mock::Simulation), under the same
//! seeds, faults, shrinking and replay as its tasks.
//!
//! ```
//! # #[cfg(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"))] {
//! use std::process::Command;
//! use cokern_process::Processes;
//!
//! cokern_mock::Simulation::new().runs(5).check(|sim| {
//!     sim.write_file("a", "/greeting", "hello").unwrap();
//!     let mut command = Command::new("cat");
//!     command.arg("/greeting");
//!     let cat = sim.process("a", command);
//!     assert!(cat.wait().success());
//!     assert_eq!(cat.stdout(), "hello");
//! });
//! # }
//! ```
//!
//! The program is a real process, whose system calls the simulator answers. That keeps an honest program
//! off the real machine, but **it is no sandbox for hostile code**. `docs/processes.md` is the manual.
//!
//! It needs Linux on x86-64, with glibc. For any other target the crate is empty.

#![cfg(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"))]

// In layers: each imports only from those before it in this list.
//
// | `stop`    | How a call can end without a value.                        |
// | `tracee`  | The real process. All `unsafe` code is here.               |
// | `state`   | What a kernel would know of the program.                   |
// | `calls`   | The table of system calls, and a file for each family.     |
// | `launch`  | One start of the program, from its command to its end.     |
// | `program` | The test's side.                                           |
mod calls;
mod launch;
mod program;
mod state;
mod stop;
mod tracee;

pub use program::{Processes, Program};

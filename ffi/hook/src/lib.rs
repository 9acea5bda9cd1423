//! cokern's C API, with glibc's blocking calls interposed: on a task they park, and otherwise behave
//! as they would on a thread. `docs/c.md` lists them.
//!
//! Tasks made through the C API have the hooks on. A Rust task turns them on with [`with_hooks`].
//!
//! ```c
//! #include <cokern.h>
//! #include <unistd.h>
//!
//! static void nap(void *unused) { sleep(1); /* libc's own call parks just this task. */ }
//!
//! static void start(void *unused) {
//!   for (int i = 0; i < 100; i++) cokern_spawn(NULL, nap, NULL);
//! }
//!
//! /* Takes one second, on one thread. */
//! int main(void) { return cokern_run(start, NULL) != 0; }
//! ```
//!
//! Build it with `cc nap.c $(pkg-config --cflags --libs cokern-hook)`.

#![cfg(all(target_os = "linux", target_env = "gnu"))]

// The layers, lowest first: a module imports only from the groups listed before its own.
mod glibc;
mod time;

mod owned;

mod interpose;

mod closes;
mod handed_over;
mod locks;
mod output;

mod copies;
mod descriptors;
mod readiness;
mod signals;
mod sleeps;
mod stacks;
mod stdio;
mod threads;
mod transfers;

mod lifecycle;
mod opt_in;
mod raw;

pub use opt_in::with_hooks;

//! cokern's C API. `include/cokern.h` declares it, and `docs/c.md` is its manual.
//!
//! For Linux this builds everything. For a target with no operating system it builds kernels, tasks
//! and coroutines, in memory that the caller supplies.
//!
//! ```c
//! #include <cokern.h>
//! #include <stdio.h>
//!
//! static void count(void *name) {
//!   for (int i = 1; i <= 2; i++) {
//!     printf("%s %d\n", (char *)name, i);
//!     cokern_yield();
//!   }
//! }
//!
//! static void start(void *unused) {
//!   cokern_spawn(NULL, count, "a");
//!   cokern_spawn(NULL, count, "b");
//! }
//!
//! /* Prints a 1, b 1, a 2 and b 2. */
//! int main(void) { return cokern_run(start, NULL) != 0; }
//! ```
//!
//! Build it with `cc count.c $(pkg-config --cflags --libs cokern)`.

#![cfg(any(target_os = "linux", target_os = "none"))]
#![cfg_attr(target_os = "none", no_std)]

// The layers, lowest first: a module imports only from those listed before it. The hidden ones are
// public for `cokern-hook` alone.
#[doc(hidden)]
pub mod status;

#[cfg(target_os = "linux")]
#[doc(hidden)]
pub mod sys;

#[doc(hidden)]
pub mod context;

#[cfg(target_os = "linux")]
#[doc(hidden)]
pub mod io;

#[cfg(not(target_os = "linux"))]
mod freestanding;

mod handle;

mod api;

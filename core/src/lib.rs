//! A `no_std`, embeddable, stackful coroutine kernel with pluggable backends.
//!
//! Code is written once, in blocking style, against a [`Cx`]. The program picks a [`Poller`], which
//! decides where that code runs: on Linux, inside another loop, on a microcontroller or in a
//! simulator.
//!
//! ```
//! use core::time::Duration;
//! use cokern::{Cx, Kernel};
//!
//! fn slow_square(cx: &Cx, n: u64) -> cokern::Result<u64> {
//!     cx.sleep(Duration::from_secs(n))?;
//!     Ok(n * n)
//! }
//!
//! let mut kernel = Kernel::new(cokern_mock::Mock::new());
//! let task = kernel.spawn(|cx| slow_square(cx, 12))?;
//! assert_eq!(kernel.join(task)??, 144);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! There are two layers. A [`Coroutine`] is resumed by hand and needs no kernel. A *task* is a
//! coroutine that a [`Kernel`] schedules. Neither ever changes thread.
//!
//! # Features
//!
//! All are off by default; backends turn on what they need. With a poller of your own, turn on `std`.
//!
//! | feature | adds |
//! |---|---|
//! | `alloc` | Kernels on the heap, and whatever has no fixed size. |
//! | `std` | Catching panics, unwinding dropped coroutines, the `std::io` traits, `ThreadBound`, reports on standard error, and `tracing` spans that stay with their task. |
//! | `anyhow` | `?` turns a [`Rejected`] into an `anyhow::Error`. `std` turns this on. |
//! | `libc` | Mapped, pooled and guarded stacks, on Unix and Windows. `std` turns this on. |
//! | `defmt` | `defmt::Format` for errors, instants and dumps. |
//! | `tracing` | A listener that reports to the `tracing` crate. |
//! | `asan`, `tsan`, `valgrind` | Annotations that let those tools follow stacks and switches. |
//!
//! # Limits of safety
//!
//! Do not suspend or block inside a thread-local borrow, or inside a per-thread guard that must be
//! released in reverse order, such as `scoped-tls`. Such code assumes that a thread has one stack.
//!
//! On 32-bit ARM and RISC-V Linux, Rust has no stack probes. As on a thread, one frame that is far
//! larger than its whole stack can then jump the guard.

#![no_std]
#![doc(test(attr(deny(unused_must_use))))]
#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(feature = "alloc")]
extern crate alloc;
#[cfg(any(feature = "std", test))]
extern crate std;

// Each module uses only those above it, except that a kernel holds a `net::Sockets` and a
// `machine::Machine`.
mod base;

pub mod poller;

pub mod inspect;

pub mod stack;

pub mod coroutine;

pub mod kernel;

pub mod task;

pub mod future;

pub mod sync;

pub mod net;

pub mod machine;

pub mod channel;

pub mod select;

pub mod pool;

pub mod pausable;

#[cfg(feature = "std")]
pub use base::ThreadBound;
pub use base::{Deadlock, Elapsed, Error, Failure, Instant, Panic, Rejected, Result, Shared};
#[doc(hidden)]
pub use base::{LARGE_FRAME, check_probes_with, note_stack_pointer, probe_stack, report};
pub use coroutine::{Coroutine, Resumed, Yielder};
pub use kernel::{Budget, Cx, Kernel, KernelStorage};
pub use poller::Poller;
pub use stack::TaskStorage;
pub use sync::Signal;
pub use task::JoinHandle;

#[cfg(doctest)]
#[doc = include_str!("../tests/misuse.md")]
struct Misuse;

//! What differs by system. Each system's file has these items.
//!
//! | item | does |
//! |---|---|
//! | `reserve`, `release` | Get and give back the addresses of a slab. |
//! | `prepare` | Sets a new slab up, and says whether its places are committed only when taken. |
//! | `commit`, `commit_all` | Make places usable, each with its guard. |
//! | `populate` | Faults pages in ahead of their use, where that pays. |
//! | `discard_places`, `Discards` | Give back the memory of free places, and of parts of stacks. |
//! | `around_fork`, `write_to_stderr`, `abort` | Serve the pool's lock and the report of an overflow. |
//!
//! ```text
//! linux    guard markers, and calls on many ranges at once
//! unix     only what every Unix has; `--cfg cokern_generic_unix` makes Linux use it
//! posix    what those two share
//! windows  reserved addresses, committed through guard pages
//! ```

#[cfg(linux)]
pub(super) mod executable;
#[cfg(unix)]
mod posix;

#[cfg_attr(linux, path = "linux.rs")]
#[cfg_attr(all(unix, not(linux)), path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod native;

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub(crate) use native::*;
#[cfg(unix)]
pub(crate) use posix::{abort, around_fork, page_size, release, write_to_stderr};

/// The most places in one call.
pub(super) const BATCH: usize = 64;

static PLAIN_GUARDS: AtomicBool = AtomicBool::new(false);

/// On Linux, guards stacks with `mprotect` from now on, instead of guard markers. Call it before
/// making any. Setting `COKERN_PLAIN_GUARDS` in the environment does the same. Other systems have no
/// markers.
///
/// gdb's `gcore` cannot save stacks that have markers, and `mlockall(MCL_CURRENT)` leaves them out.
/// Plain guards are slower to make, and `vm.max_map_count` limits them to about 32,000.
pub fn use_plain_guards() {
    PLAIN_GUARDS.store(true, Relaxed);
}

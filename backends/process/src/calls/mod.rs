//! The system calls. `table` says what becomes of each, `serve` is the loop that answers them, and each
//! other file holds a family.

mod addresses;
mod call;
mod clocks;
mod descriptors;
mod directories;
mod exec;
mod files;
mod futexes;
mod identity;
mod io;
mod mappings;
mod messages;
mod names;
mod polling;
mod serve;
mod signals;
mod socket_options;
mod sockets;
mod status;
mod table;
mod threads;
mod timers;

use call::Call;
pub(crate) use exec::begin_program;
pub(crate) use serve::serve_process;
pub(crate) use table::filter;

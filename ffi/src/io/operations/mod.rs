//! The system calls themselves, each as a series of tries that do not block.

mod buffers;

mod connection;
mod helper;
mod linger;
mod socket;
mod terminal;

mod method;

mod file;

pub use connection::{accept, connect, note_accept};
pub use file::stream;
pub use helper::on_helper;
pub use linger::close_lingering;
pub use socket::{carries_descriptors, message, receive, send, total_length};

//! Tasks: spawning, joining, timeouts and scopes.

mod builder;
mod entry;
mod expire;
mod join;
mod local;
mod nested;
mod scope;
mod timeout;

pub use builder::TaskBuilder;
pub use expire::Expire;
pub use join::JoinHandle;
pub use local::{LocalKey, LocalOwner};
pub use scope::{Scope, ScopedJoinHandle};

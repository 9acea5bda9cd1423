//! What the hook knows of glibc beyond its functions' contracts. Nothing here knows of tasks.

mod next;

pub(crate) mod allocator;
pub(crate) mod attribute;
pub(crate) mod jump;
pub(crate) mod mutex;
pub(crate) mod stream;

pub(crate) use next::{Next, at_load, real};

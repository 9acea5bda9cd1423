//! The difference between a call of the C API and a hooked one.

/// Which rules a blocking call follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Semantics {
    /// The C API's: it waits even on a non-blocking descriptor, and signals do not interrupt it.
    Api,
    /// Those of the libc call that the hook replaces.
    Hooked,
}

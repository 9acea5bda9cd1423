//! The difference between a call of the C API and a hooked one.

/// Whose rules a call follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Semantics {
    /// The C API's: it always waits, and signals do not end it.
    Api,
    /// Those of the libc call that it stands in for.
    Hooked,
}

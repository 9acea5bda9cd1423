//! What the tests of this package share. Each is a `[[test]]` with a folder of its own.

#[cfg(doctest)]
mod manual;

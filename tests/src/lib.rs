//! What the tests of this package share. Each is a `[[test]]` with a folder of its own.

#![doc(test(attr(deny(unused_must_use))))]

#[cfg(doctest)]
mod manual;

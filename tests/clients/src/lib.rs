//! An adapter for `ureq`, and the manual's page on blocking clients. `.ci/checks/clients` runs this.

pub mod transport;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/clients.md")]
struct Manual;

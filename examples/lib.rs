//! What the examples share. Each is an `[[example]]` of this package.

#[path = "echo/service.rs"]
pub mod echo;

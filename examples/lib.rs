//! What the examples share. Each is an `[[example]]` of this package.

#[path = "echo/service.rs"]
pub mod echo;

#[path = "login/server.rs"]
pub mod login;

#[path = "race/scenario.rs"]
pub mod race;

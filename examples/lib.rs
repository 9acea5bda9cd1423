//! What the examples share. Each is an `[[example]]` of this package.

#[path = "echo/service.rs"]
pub mod echo;
#[path = "hello_http/service.rs"]
pub mod hello_http;
pub mod launch;
pub mod server;

#[path = "login/server.rs"]
pub mod login;

#[path = "race/scenario.rs"]
pub mod race;

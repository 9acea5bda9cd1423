//! Runs the login server on real sockets, against a Redis server.
//!
//! ```sh
//! cargo run -p cokern-examples --example login -- 127.0.0.1:7000 127.0.0.1:6379
//! ```

use std::process::ExitCode;

use cokern::net::TcpListener;
use cokern_examples::login;

fn main() -> ExitCode {
    let arguments =
        std::env::args_os().skip(1).map(|argument| argument.to_string_lossy().into_owned());
    let Ok([address, redis]) = <[String; 2]>::try_from(Vec::from_iter(arguments)) else {
        eprintln!("usage: login LISTEN_ADDRESS REDIS_ADDRESS");
        return ExitCode::from(2);
    };
    let served = cokern_polling::run(move |cx| {
        // A mistake in the address should show now, not at the first request.
        cokern::net::lookup_host(cx, &redis).map_err(|error| format!("{redis:?}: {error}"))?;
        let serve = || {
            let listener = TcpListener::bind(cx, &address)?;
            println!("listening on {}", listener.local_addr()?);
            login::serve(cx, &listener, &redis, login::set_if_new)
        };
        serve().map_err(|error| format!("{address:?}: {error}"))
    });
    match served.unwrap_or_else(|failure| Err(failure.to_string())) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("login: {error}");
            ExitCode::FAILURE
        }
    }
}

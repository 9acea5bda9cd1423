//! Name resolution.

use std::io;
use std::net::{IpAddr, ToSocketAddrs};

use cokern::kernel::Wait;
use cokern::{Cx, Error, Result};

use super::unblock_as;

/// Asks the system's resolver, on a helper thread. A lookup that is given up has no effect.
pub(crate) fn resolve(
    cx: &Cx,
    host: &str,
    found: &mut dyn FnMut(IpAddr),
    wait: &Wait<'_>,
) -> Result<()> {
    let host = host.to_owned();
    let addresses = unblock_as(cx, *wait, move || (host, 0).to_socket_addrs())?;
    addresses.map_err(classify)?.for_each(|address| found(address.ip()));
    Ok(())
}

fn classify(error: io::Error) -> Error {
    // The resolver's own errors come with neither an `errno` nor a kind.
    match Error::from(error) {
        Error::Other => Error::HostNotFound,
        error => error,
    }
}

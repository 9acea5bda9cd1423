//! Name resolution.

use std::io;
use std::net::SocketAddr;

use cokern::kernel::Wait;
use cokern::{Cx, Error, Result};
use dns_lookup::{AddrInfoHints, LookupError, LookupErrorKind, SockType, getaddrinfo};

use super::{Purpose, run_detachable};

/// Asks the system's resolver, on a helper thread. A lookup that is given up has no effect.
pub(crate) fn resolve(cx: &Cx, host: &str, port: u16, wait: &Wait<'_>) -> Result<Vec<SocketAddr>> {
    let host = host.to_owned();
    run_detachable(cx, Purpose::Names, *wait, move || {
        // Otherwise each address comes once for each type of socket.
        let hints = AddrInfoHints { socktype: SockType::Stream.into(), ..AddrInfoHints::default() };
        let found = getaddrinfo(Some(&host), None, Some(hints)).map_err(classify)?;
        let mut addresses = Vec::from_iter(found.flatten().map(|info| info.sockaddr));
        addresses.iter_mut().for_each(|address| address.set_port(port));
        Ok(addresses)
    })?
}

fn classify(error: LookupError) -> Error {
    match error.kind() {
        LookupErrorKind::Again | LookupErrorKind::Fail => Error::ResolverUnavailable,
        LookupErrorKind::Memory => Error::OutOfMemory,
        LookupErrorKind::System => io::Error::from(error).into(),
        _ => Error::HostNotFound,
    }
}

#[test]
fn a_resolver_that_did_not_answer_is_not_taken_to_have_found_nothing() {
    #[cfg(unix)]
    use libc::{EAI_AGAIN, EAI_NONAME};
    #[cfg(windows)]
    use windows_sys::Win32::Networking::WinSock::{
        WSAHOST_NOT_FOUND as EAI_NONAME, WSATRY_AGAIN as EAI_AGAIN,
    };
    let errors = [EAI_AGAIN, EAI_NONAME].map(|code| classify(LookupError::new(code)));
    assert_eq!(errors, [Error::ResolverUnavailable, Error::HostNotFound]);
}

//! The settings of a socket or a listener.

use cokern::net::SocketOption;
use cokern::{Error, Result};
use smoltcp::socket::tcp;

use super::deadlines::PEER_TIMEOUT;

#[derive(Clone, Copy)]
pub(super) struct Options {
    no_delay: bool,
    pub(super) keep_alive: bool,
    pub(super) reset_on_close: bool,
    /// Stored only for `get`: smoltcp always allows broadcasts.
    broadcast: bool,
    pub(super) ttl: u8,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            no_delay: false,
            keep_alive: false,
            reset_on_close: false,
            broadcast: false,
            ttl: 64,
        }
    }
}

impl Options {
    pub(super) fn get(mut self, option: SocketOption) -> Result<u32> {
        match option {
            SocketOption::Ttl => Ok(self.ttl.into()),
            _ => Ok((*self.flag(option)?).into()),
        }
    }

    pub(super) fn set(&mut self, option: SocketOption, value: u32) -> Result<()> {
        match (option, u8::try_from(value)) {
            (SocketOption::Ttl, Ok(ttl @ 1..)) => self.ttl = ttl,
            (SocketOption::Ttl, _) => return Err(Error::InvalidInput),
            _ => *self.flag(option)? = value != 0,
        }
        Ok(())
    }

    fn flag(&mut self, option: SocketOption) -> Result<&mut bool> {
        match option {
            SocketOption::NoDelay => Ok(&mut self.no_delay),
            SocketOption::KeepAlive => Ok(&mut self.keep_alive),
            SocketOption::ResetOnClose => Ok(&mut self.reset_on_close),
            SocketOption::Broadcast => Ok(&mut self.broadcast),
            _ => Err(Error::Unsupported),
        }
    }

    /// Sets every option, so that none is left over from the socket's previous connection.
    pub(super) fn apply(self, socket: &mut tcp::Socket<'_>) {
        socket.set_nagle_enabled(!self.no_delay);
        socket.set_keep_alive(self.keep_alive.then_some((PEER_TIMEOUT / 4).into()));
        socket.set_hop_limit(Some(self.ttl));
        // A socket in TIME-WAIT is reused at once, which would lose a delayed final ACK.
        socket.set_ack_delay(None);
    }
}

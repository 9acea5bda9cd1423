//! `ureq` on cokern's sockets and resolver.
//!
//! It leaves out `ureq`'s own timeouts. Put `Cx::time_limit` around a request instead.

use std::io::{self, Read, Write};

use cokern::net::{TcpStream, lookup_host};
use cokern::{Cx, ThreadBound};
use ureq::config::Config;
use ureq::http::Uri;
use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, LazyBuffers, NextTimeout, Transport,
};
use ureq::{Agent, Error};

/// An agent for plain HTTP, which the tasks of `cx` can share.
pub fn agent(cx: &Cx, config: Config) -> Agent {
    let network = || Network(ThreadBound::new(cx.clone()));
    Agent::with_parts(config, network(), network())
}

#[derive(Debug)]
struct Network(ThreadBound<Cx>);

impl Network {
    fn call<T>(&self, call: impl FnOnce(&Cx) -> cokern::Result<T>) -> io::Result<T> {
        Ok(self.0.with(call)??)
    }
}

impl Resolver for Network {
    fn resolve(&self, uri: &Uri, _: &Config, _: NextTimeout) -> Result<ResolvedSocketAddrs, Error> {
        let host = (uri.scheme().zip(uri.authority()))
            .and_then(|(scheme, authority)| DefaultResolver::host_and_port(scheme, authority))
            .ok_or_else(|| Error::BadUri(uri.to_string()))?;
        let mut addresses = self.empty();
        // `ureq` has room for 16.
        for address in self.call(|cx| lookup_host(cx, host.as_str()))?.take(16) {
            addresses.push(address);
        }
        Ok(addresses)
    }
}

impl Connector for Network {
    type Out = Connection;

    fn connect(&self, to: &ConnectionDetails, _: Option<()>) -> Result<Option<Connection>, Error> {
        let stream = self.call(|cx| {
            let stream = TcpStream::connect(cx, &to.addrs[..])?;
            stream.set_nodelay(to.config.no_delay()).map(|()| ThreadBound::new(stream))
        })?;
        let buffers =
            LazyBuffers::new(to.config.input_buffer_size(), to.config.output_buffer_size());
        Ok(Some(Connection { stream, buffers }))
    }
}

#[derive(Debug)]
struct Connection {
    stream: ThreadBound<TcpStream>,
    buffers: LazyBuffers,
}

impl Transport for Connection {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, _: NextTimeout) -> Result<(), Error> {
        Ok(self.stream.write_all(&self.buffers.output()[..amount])?)
    }

    fn await_input(&mut self, _: NextTimeout) -> Result<bool, Error> {
        let amount = self.stream.read(self.buffers.input_append_buf())?;
        self.buffers.input_appended(amount);
        Ok(amount > 0)
    }

    /// `ureq` holds its pool's `std::sync::Mutex` here, so this must not let another task run.
    fn is_open(&mut self) -> bool {
        self.stream.with(|stream| stream.try_read(&mut [0])) == Ok(Err(cokern::Error::WouldBlock))
    }
}

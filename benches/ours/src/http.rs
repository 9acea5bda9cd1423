//! The `hello_http` example itself, which parses each request in full where the peers only count.

#[path = "../../../examples/server.rs"]
mod server;
#[path = "../../../examples/hello_http/service.rs"]
mod service;

use std::io;
use std::net::SocketAddr;

use cokern::Cx;
use cokern::net::TcpListener;

pub fn on_epoll(address: SocketAddr) -> io::Result<()> {
    cokern_epoll::run(move |cx| serve(cx, address))?
}

pub fn on_uring(address: SocketAddr) -> io::Result<()> {
    cokern_uring::run(move |cx| serve(cx, address))?
}

fn serve(cx: &Cx, address: SocketAddr) -> io::Result<()> {
    let listener = TcpListener::bind(cx, address)?;
    listener.set_nodelay(true)?;
    harness::http::announce(listener.local_addr()?);
    Ok(server::serve(cx, &listener, service::converse)?)
}

//! The peers' server, and the `hello_http` example, which parses each request in full.

#[path = "../../../examples/hello_http/service.rs"]
mod example;
#[path = "../../../examples/server.rs"]
mod server;

use std::io;
use std::net::SocketAddr;

use cokern::Cx;
use cokern::net::{TcpListener, TcpStream};
use harness::http::{self, Requests};
use server::Service;

pub fn on_epoll(address: SocketAddr) -> io::Result<()> {
    cokern_epoll::run(move |cx| serve(cx, address, converse))?
}

pub fn on_polling(address: SocketAddr) -> io::Result<()> {
    cokern_polling::run(move |cx| serve(cx, address, converse))?
}

pub fn on_uring(address: SocketAddr) -> io::Result<()> {
    cokern_uring::run(move |cx| serve(cx, address, converse))?
}

pub fn example_on_epoll(address: SocketAddr) -> io::Result<()> {
    cokern_epoll::run(move |cx| serve(cx, address, example::converse))?
}

fn serve(cx: &Cx, address: SocketAddr, service: Service) -> io::Result<()> {
    let listener = TcpListener::bind(cx, address)?;
    listener.set_nodelay(true)?;
    http::announce(listener.local_addr()?);
    Ok(server::serve(cx, &listener, service)?)
}

fn converse(_: &Cx, stream: &TcpStream) -> cokern::Result<()> {
    let (mut requests, mut buffer) = (Requests::default(), [0; http::BUFFER_BYTES]);
    while let length @ 1.. = stream.read(&mut buffer)? {
        for _ in 0..requests.completed_by(&buffer[..length]) {
            stream.write_all(http::RESPONSE)?;
        }
    }
    Ok(())
}

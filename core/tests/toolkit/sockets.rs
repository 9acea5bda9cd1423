//! The socket types, on a network where only lookups and datagrams ever finish.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::task::Waker;
use std::time::Duration;

use cokern::kernel::Wait;
use cokern::net::{BindOptions, Shutdown, SocketId, Sockets, TcpListener, TcpStream, UdpSocket};
use cokern::poller::{Events, Source, Timeout, Watch};
use cokern::{Cx, Error, Instant, Kernel, Poller, Result, Shared};
use cokern_mock::Mock;

use crate::support::{at, ms, settle};

const ADDRESS: (Ipv4Addr, u16) = (Ipv4Addr::LOCALHOST, 1);

struct Network;

impl Sockets for Network {
    fn listen(&self, _: &Cx, _: SocketAddr, _: &BindOptions) -> Result<SocketId> {
        Ok(SocketId::new(0, 0))
    }

    fn accept(&self, cx: &Cx, _: SocketId, wait: &Wait<'_>) -> Result<(SocketId, SocketAddr)> {
        cx.park_until(wait, || None)
    }

    fn connect(&self, cx: &Cx, _: SocketAddr, wait: &Wait<'_>) -> Result<SocketId> {
        cx.park_until(wait, || None)
    }

    fn recv(&self, _: &Cx, _: SocketId, _: &mut [u8], _: &Wait<'_>) -> Result<usize> {
        Err(Error::NotConnected)
    }

    fn send(&self, _: &Cx, _: SocketId, _: &[u8], _: &Wait<'_>) -> Result<usize> {
        Err(Error::NotConnected)
    }

    fn shutdown(&self, _: &Cx, _: SocketId, _: Shutdown) -> Result<()> {
        Err(Error::NotConnected)
    }

    fn close(&self, _: &Cx, _: SocketId) {}

    fn local_addr(&self, _: &Cx, _: SocketId) -> Result<SocketAddr> {
        Ok(ADDRESS.into())
    }

    fn peer_addr(&self, _: &Cx, _: SocketId) -> Result<SocketAddr> {
        Err(Error::NotConnected)
    }

    fn bind_udp(&self, _: &Cx, _: SocketAddr, _: &BindOptions) -> Result<SocketId> {
        Ok(SocketId::new(1, 0))
    }

    fn send_to(
        &self,
        _: &Cx,
        _: SocketId,
        data: &[u8],
        _: Option<SocketAddr>,
        _: &Wait<'_>,
    ) -> Result<usize> {
        Ok(data.len())
    }

    fn resolve(&self, cx: &Cx, _: &str, found: &mut dyn FnMut(IpAddr), _: &Wait<'_>) -> Result<()> {
        cx.sleep(ms(5000)).map(|()| found(ADDRESS.0.into()))
    }
}

struct Networked(Mock);

impl Poller for Networked {
    fn now(&self) -> Instant {
        self.0.now()
    }

    fn watch(&mut self, watch: Watch) -> Result<()> {
        self.0.watch(watch)
    }

    fn unwatch(&mut self, source: Source) {
        self.0.unwatch(source);
    }

    fn poll(&mut self, timeout: Timeout, events: &mut Events<'_>) -> Result<()> {
        self.0.poll(timeout, events)
    }

    fn waker(&self) -> Waker {
        self.0.waker()
    }

    fn sockets(&self) -> Option<Shared<dyn Sockets>> {
        Some((&Network).into())
    }
}

#[test]
fn a_slow_lookup_holds_up_no_other_sender() {
    let mut kernel = Kernel::new(Networked(Mock::new()));
    let task = kernel.spawn(|cx| {
        let socket = UdpSocket::bind(cx, ADDRESS).unwrap();
        socket.set_write_timeout(Some(ms(100))).unwrap();
        cx.scope(|scope| {
            let named = scope.spawn(|_| socket.send_to(b"one", "slow:1")).unwrap();
            settle(cx);
            assert_eq!(socket.send_to(b"four", ADDRESS), Ok(4));
            assert_eq!((named.join(cx).unwrap(), cx.now()), (Ok(3), at(5000)));
        });
    });
    kernel.join(task.unwrap()).unwrap();
}

#[test]
fn a_backend_without_readiness_says_so() {
    let mut kernel = Kernel::new(Networked(Mock::new()));
    let task = kernel.spawn(|cx| {
        let socket = UdpSocket::bind(cx, ADDRESS).unwrap();
        let selected = cokern::select! { cx; () = readable(&socket) => () };
        assert_eq!(selected, Err(Error::Unsupported));
        assert_eq!(socket.try_recv(&mut [0]), Err(Error::Unsupported));
    });
    kernel.join(task.unwrap()).unwrap();
}

#[test]
fn a_report_shows_where_the_user_made_the_call() {
    let mut kernel = Kernel::new(Networked(Mock::new()));
    kernel.spawn(|cx| TcpListener::bind(cx, ADDRESS).unwrap().incoming().next()).unwrap().detach();
    kernel.spawn(|cx| TcpStream::connect_timeout(cx, ADDRESS, Duration::MAX)).unwrap().detach();
    let report = kernel.run().unwrap_err().to_string();
    assert_eq!(report.matches(file!()).count(), 2, "{report}");
}

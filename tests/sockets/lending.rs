//! `AsFd` on sockets.

use std::os::fd::{AsFd, AsRawFd};

use cokern::net::UdpSocket;
use cokern::{Cx, select};
use cokern_mock::Simulation;
use cokern_os::FdExt;
use cokern_os::unix::UnixStream;
use rustix::io::{Errno, read, write};
use rustix::net::sockopt;

use crate::harness::{MOMENT, listen, open_descriptors, pair};

suite! {
    linux the_descriptor_is_the_sockets_own,
    linux a_close_during_a_borrow_ends_the_connection_and_keeps_the_number,
    linux a_closed_socket_lends_a_descriptor_on_which_calls_fail,
    linux a_select_notices_a_read_through_the_descriptor,
}

fn the_descriptor_is_the_sockets_own(cx: &Cx) {
    let (near, _far) = pair(cx);
    sockopt::set_tcp_nodelay(&near, true).unwrap();
    let number = near.as_raw_fd();
    assert_eq!((near.nodelay(), near.raw_fd()), (Ok(true), Ok(number)));
    assert_eq!(near.into_fd().unwrap().as_raw_fd(), number);
}

fn a_close_during_a_borrow_ends_the_connection_and_keeps_the_number(cx: &Cx) {
    let before = open_descriptors();
    {
        let (near, far) = pair(cx);
        let borrowed = near.as_fd();
        cx.scope(|scope| {
            let reader = scope.spawn(|_| near.read(&mut [0])).unwrap();
            cx.sleep(MOMENT).unwrap();
            near.close();
            assert_eq!(reader.join(cx).unwrap(), Err(cokern::Error::Closed));
        });
        assert_eq!(far.read(&mut [0]), Ok(0));
        let later = [0; 4].map(|_| listen(cx));
        assert!(later.iter().all(|socket| socket.as_raw_fd() != borrowed.as_raw_fd()));
        assert_eq!(write(borrowed, b"x"), Err(Errno::BADF));

        let udp = UdpSocket::bind(cx, "127.0.0.1:0").unwrap();
        let (address, _borrowed) = (udp.local_addr().unwrap(), udp.as_fd());
        udp.close();
        UdpSocket::bind(cx, address).unwrap();
    }
    assert_eq!(open_descriptors(), before);
}

fn a_closed_socket_lends_a_descriptor_on_which_calls_fail(cx: &Cx) {
    let (near, _far) = pair(cx);
    near.close();
    let _in_its_place = listen(cx);
    assert_eq!(sockopt::tcp_nodelay(&near), Err(Errno::BADF));
}

fn a_select_notices_a_read_through_the_descriptor(cx: &Cx) {
    let (near, far) = UnixStream::pair(cx).unwrap();
    far.write_all(b"x").unwrap();
    select! { cx; () = readable(&near) => assert_eq!(read(&near, &mut [0]), Ok(1)) }.unwrap();
    let end = cx.now() + MOMENT;
    assert_eq!(
        select! { cx; () = readable(&near) => true, () = deadline(end) => false },
        Ok(false)
    );
}

#[test]
fn a_simulated_socket_has_none() {
    let borrow = |cx: &Cx| _ = listen(cx).as_fd();
    let outcome = Simulation::new().runs(1).run(|sim| sim.join(sim.host("host", borrow)));
    assert!(outcome.unwrap_err().to_string().contains("this socket has no descriptor"));
}

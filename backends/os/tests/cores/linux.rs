//! Spreading work over cores in the ways that only Linux has.

use std::collections::BTreeSet;
use std::io::Read;
use std::net::{Ipv4Addr, SocketAddr};

use cokern::Cx;
use cokern::net::{BindOptions, TcpListener, TcpStream};
use cokern_os::sync::bounded;
use cokern_os::{FdExt, Runtime, unblock};

use crate::backend::Backend;
use crate::support::{join, runtime, this_thread};

#[test]
fn pinned_cores_take_the_allowed_processors_in_turn_and_helpers_stay_free() {
    let processors = || {
        let set = rustix::thread::sched_getaffinity(None).unwrap();
        Vec::from_iter((0..rustix::thread::CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)))
    };
    let allowed = processors();
    let runtime = Runtime::builder().cores(3).pin(true).start(Backend::new).unwrap();
    for core in 0..3 {
        let job = runtime.job().core(core).spawn(move |cx| (processors(), unblock(cx, processors)));
        assert_eq!(join(job.unwrap()), (vec![allowed[core % allowed.len()]], Ok(allowed.clone())));
    }
}

#[test]
fn each_core_listens_on_one_port_and_hands_connections_to_the_other() {
    let (runtime, mut options) = (runtime(2), BindOptions::default());
    options.reuse_port = true;
    let mut address = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
    for core in 0..2 {
        let (handle, (bound, is_bound)) = (runtime.clone(), bounded(0));
        let serve = move |cx: &Cx| -> cokern::Result<()> {
            let listener = TcpListener::bind_with(cx, address, &options)?;
            bound.send(cx, listener.local_addr()?)?;
            loop {
                let fd = listener.accept()?.0.into_fd()?;
                let greet = move |cx: &Cx| TcpStream::from_fd(cx, fd)?.write_all(&[core as u8]);
                handle.job().core(1 - core).spawn(greet)?.detach();
            }
        };
        runtime.job().core(core).spawn(serve).unwrap().detach();
        address = is_bound.recv(this_thread()).unwrap();
    }
    let greeting = |_| {
        let mut byte = [0];
        std::net::TcpStream::connect(address).unwrap().read_exact(&mut byte).unwrap();
        byte[0]
    };
    assert_eq!(BTreeSet::from_iter((0..64).map(greeting)), [0, 1].into());
}

//! A kernel inside another loop, which waits on its one descriptor.

use std::io::Write;
use std::rc::Rc;
use std::thread;
use std::time::Duration;

use cokern::kernel::Wait;
use cokern::net::{TcpListener, TcpStream};
use cokern::poller::{Interest, Timeout};
use cokern::{Budget, Error, JoinHandle, Kernel, Poller};
use cokern_os::{FdExt, wait_fd};
use rustix::event::{PollFd, PollFlags, poll};

use crate::harness::{LinuxPoller, MOMENT, PATIENCE, pair};

fn is_readable(poller: &impl LinuxPoller, within: Duration) -> bool {
    let within = within.try_into().unwrap();
    let ask = || poll(&mut [PollFd::new(poller, PollFlags::IN)], Some(&within));
    rustix::io::retry_on_intr(ask).unwrap() == 1
}

fn is_due<P: LinuxPoller>(kernel: &mut Kernel<P>, within: Duration) -> bool {
    is_readable(&*kernel.poller(), within)
}

/// Steps only when the descriptor says so, and not many times.
pub(crate) fn finish<P: LinuxPoller, T>(kernel: &mut Kernel<P>, task: JoinHandle<T>) -> T {
    for _ in 0..30 {
        if task.is_finished() {
            return kernel.join(task).unwrap();
        }
        assert!(is_due(kernel, PATIENCE));
        kernel.step(Budget::default()).unwrap();
    }
    panic!("the descriptor stays readable with nothing to do");
}

pub(crate) fn settle<P: LinuxPoller>(kernel: &mut Kernel<P>) {
    let busy =
        (0..30).all(|_| is_due(kernel, MOMENT * 3) && kernel.step(Budget::default()).is_ok());
    assert!(!busy, "the descriptor stays readable with nothing to do");
}

pub(crate) fn connected<P: Poller + 'static>(
    kernel: &mut Kernel<P>,
) -> (TcpStream, std::net::TcpStream) {
    let task = kernel.spawn(pair).unwrap();
    let (near, far) = kernel.join(task).unwrap();
    (near, far.into_std().unwrap())
}

suite! {
    native the_descriptor_shows_timers_yields_and_files(poller),
    native the_descriptor_shows_sockets_and_wakes_from_threads(poller),
    native a_timer_that_is_no_longer_needed_does_not_show(poller),
    native the_embedder_can_close_a_socket_between_steps(poller),
    linux a_socket_blocks_only_in_a_task_and_outlives_its_kernel(poller),
}

fn the_descriptor_shows_timers_yields_and_files<P: LinuxPoller>(poller: fn() -> P) {
    let mut kernel = Kernel::new(poller());
    let task = kernel.spawn(|cx| {
        cx.sleep(MOMENT)?;
        (0..500).try_for_each(|_| cx.yield_now())?;
        wait_fd(cx, std::fs::File::open("/dev/null")?, Interest::READABLE)?;
        cx.sleep(MOMENT / 20)
    });
    // The first step comes before the embedder has asked for the descriptor.
    kernel.step(Budget::default()).unwrap();
    assert_eq!(finish(&mut kernel, task.unwrap()), Ok(()));
    settle(&mut kernel);
}

fn the_descriptor_shows_sockets_and_wakes_from_threads<P: LinuxPoller>(poller: fn() -> P) {
    let mut kernel = Kernel::new(poller());
    let (near, mut far) = connected(&mut kernel);
    let reader = kernel.spawn(move |_| near.read(&mut [0])).unwrap();
    kernel.step(Budget::default()).unwrap();
    settle(&mut kernel);
    let writer = thread::spawn(move || {
        thread::sleep(MOMENT);
        far.write_all(b"x").map(|()| far)
    });
    assert_eq!(finish(&mut kernel, reader), Ok(1));
    writer.join().unwrap().unwrap();

    let parked = kernel.spawn(|cx| {
        let waker = cx.waker()?;
        thread::spawn(|| (thread::sleep(MOMENT), waker.wake()));
        cx.park()
    });
    assert_eq!(finish(&mut kernel, parked.unwrap()), Ok(()));
}

fn a_timer_that_is_no_longer_needed_does_not_show<P: LinuxPoller>(poller: fn() -> P) {
    let mut poller = poller();
    assert!(!is_readable(&poller, Duration::ZERO));
    for later in [Timeout::Never, Timeout::At(poller.now() + PATIENCE)] {
        poller.flush(Timeout::At(poller.now() + MOMENT * 30)).and(poller.flush(later)).unwrap();
        assert!(!is_readable(&poller, MOMENT * 40));
    }
}

fn the_embedder_can_close_a_socket_between_steps<P: LinuxPoller>(poller: fn() -> P) {
    let mut kernel = Kernel::new(poller());
    let (near, _far) = connected(&mut kernel);
    let near = Rc::new(near);
    let shared = Rc::clone(&near);
    let reader = kernel.spawn(move |_| shared.read(&mut [0])).unwrap();
    kernel.step(Budget::default()).unwrap();
    settle(&mut kernel);
    near.close();
    assert_eq!(finish(&mut kernel, reader), Err(Error::Closed));
}

fn a_socket_blocks_only_in_a_task_and_outlives_its_kernel<P: Poller + 'static>(poller: fn() -> P) {
    let mut kernel = Kernel::new(poller());
    let (cx, (near, mut far)) = (kernel.cx().clone(), connected(&mut kernel));
    assert_eq!(near.read(&mut [0]), Err(Error::WrongContext));
    // The backend must not leave with the buffer in use, even without the socket's checks.
    let socket: &cokern::net::Socket = near.as_ref();
    let raw = socket.control(|sockets, cx, id| sockets.recv(cx, id, &mut [0], &Wait::new("raw")));
    assert_eq!(raw, Err(Error::WrongContext));
    drop(kernel);
    assert_eq!(near.read(&mut [0]), Err(Error::Closed));
    assert_eq!(TcpListener::bind(&cx, "127.0.0.1:0").unwrap_err(), Error::Closed);
    drop(near);
    assert_eq!(std::io::Read::read(&mut far, &mut [0]).unwrap(), 0);
}

//! Running one test on each backend, and what several tests need.

use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;
use std::{env, fs};

use cokern::net::{TcpListener, TcpStream};
use cokern::{Cx, Error, Kernel, Poller};
use cpu_time::ThreadTime;

/// Only a broken test waits this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);
/// Long enough for the other tasks to park.
pub(crate) const MOMENT: Duration = Duration::from_millis(10);

#[cfg(target_os = "linux")]
pub(crate) trait LinuxPoller: Poller + std::os::fd::AsFd + 'static {}

#[cfg(target_os = "linux")]
impl<P: Poller + std::os::fd::AsFd + 'static> LinuxPoller for P {}

/// Makes a module of tests from each function, with one test for each backend.
///
/// | kind | runs on |
/// |---|---|
/// | `portable` | Every backend of every system, the simulator, and on Unix the example's poller on `mio`. |
/// | `like_linux` | Every backend on Linux, and the simulator, which copies Linux. |
/// | `real` | Every backend of every system. |
/// | `unix`, `linux` | Every backend on those systems. |
/// | `native` | epoll and io_uring. |
///
/// A function is a task, unless it is written `name(poller)`. It is then given the way to make a poller.
macro_rules! suite {
    ($($kind:ident $name:ident $(($poller:ident))?,)*) => {$(
        mod $name {
            suite!(@$kind $name $($poller)?);
        }
    )*};
    (@portable $name:ident) => {
        suite!(@real $name);
        suite!(@simulate $name);
        #[cfg(unix)]
        suite!(@test on_mio crate::on_mio::Mio::new(), $name);
    };
    (@like_linux $name:ident) => { suite!(@linux $name); suite!(@simulate $name); };
    (@unix $($test:ident)+) => { #[cfg(unix)] suite!(@real $($test)+); };
    (@linux $($test:ident)+) => { #[cfg(target_os = "linux")] suite!(@real $($test)+); };
    (@real $($test:ident)+) => {
        suite!(@test polling cokern_polling::Polling::new(), $($test)+);
        suite!(@native $($test)+);
    };
    (@native $($test:ident)+) => {
        #[cfg(target_os = "linux")]
        suite!(@test epoll cokern_epoll::Epoll::new(), $($test)+);
        #[cfg(target_os = "linux")]
        suite!(@test uring cokern_uring::Uring::new(), $($test)+);
        // Both of its queues are full all the time.
        #[cfg(target_os = "linux")]
        suite!(@test cramped_uring cokern_uring::Uring::with_entries(2), $($test)+);
    };
    (@test $backend:ident $poller:expr, $($test:ident)+) => {
        #[test]
        fn $backend() {
            crate::harness::alone(concat!(module_path!(), "::", stringify!($backend)), || {
                suite!(@call || $poller.unwrap(), $($test)+)
            });
        }
    };
    (@call $poller:expr, $name:ident) => { crate::harness::run($poller, super::$name) };
    (@call $poller:expr, $name:ident poller) => { super::$name($poller) };
    (@simulate $name:ident) => {
        #[test]
        fn simulator() {
            cokern_mock::Simulation::new().runs(5).check(|sim| sim.join(sim.host("host", super::$name)));
        }
    };
}

/// Runs `test` as a task, whose calls fail rather than hang.
pub(crate) fn run<P: Poller + 'static>(poller: fn() -> P, test: impl FnOnce(&Cx) + 'static) {
    let mut kernel = Kernel::new(poller());
    let task = kernel.spawn(|cx| {
        cx.timeout(PATIENCE, || {
            test(cx);
            cx.checkpoint("the end of the test")
        })
    });
    kernel.join(task.unwrap()).unwrap().unwrap();
}

/// Runs the test at `path` again in a process of its own, where it calls `test`. In a shared one,
/// other tests would take descriptor numbers, and their forks would keep closed sockets open.
pub(crate) fn alone(path: &str, test: impl FnOnce()) {
    const MARK: &str = "COKERN_TEST_IS_ALONE";
    if env::var_os(MARK).is_some() {
        // A backend that spins never looks at a task's deadline. On Unix this takes no thread, which
        // would be in the way of tests that fork.
        cfg_select! {
            // SAFETY: it takes no pointer.
            unix => { unsafe { libc::alarm(2 * PATIENCE.as_secs() as u32) }; }
            _ => {
                std::thread::spawn(|| {
                    std::thread::sleep(2 * PATIENCE);
                    std::process::abort()
                });
            }
        }
        // macOS starts a process with room for only 256 descriptors.
        rlimit::increase_nofile_limit(1024).unwrap();
        return test();
    }
    let mut words =
        env::var_os("COKERN_EMULATOR").into_iter().chain([env::current_exe().unwrap().into()]);
    let mut command = Command::new(words.next().unwrap());
    command.args(words);
    command.args(["--exact", path.split_once("::").unwrap().1, "--test-threads=1"]).env(MARK, "1");
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && text.contains(" 1 passed"), "{}\n{text}", output.status);
}

pub(crate) fn listen(cx: &Cx) -> TcpListener {
    TcpListener::bind(cx, "127.0.0.1:0").unwrap()
}

pub(crate) fn connect(cx: &Cx, listener: &TcpListener) -> TcpStream {
    TcpStream::connect(cx, listener.local_addr().unwrap()).unwrap()
}

pub(crate) fn pair(cx: &Cx) -> (TcpStream, TcpStream) {
    let listener = listen(cx);
    (connect(cx, &listener), listener.accept().unwrap().0)
}

/// Writes until that has to wait, and returns how many bytes it took.
pub(crate) fn fill(cx: &Cx, mut write: impl FnMut(&[u8]) -> cokern::Result<usize>) -> usize {
    let (piece, mut total) = (vec![0; 1 << 16], 0);
    loop {
        match cx.timeout(MOMENT * 10, || write(&piece)) {
            Err(Error::TimedOut) => return total,
            written => total += written.unwrap(),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Ending {
    Cancellation,
    Timeout,
    Panic,
}

pub(crate) const ENDINGS: [Ending; 3] = [Ending::Cancellation, Ending::Timeout, Ending::Panic];

/// Has a task drop `value` as it gives up in that way.
pub(crate) fn end_by(cx: &Cx, ending: Ending, value: impl Sized + 'static) {
    let limit = if matches!(ending, Ending::Timeout) { MOMENT } else { PATIENCE };
    let task = cx.spawn(move |cx| {
        cx.timeout(limit, move || {
            let _value = value;
            assert!(!matches!(ending, Ending::Panic), "as planned");
            cx.sleep(PATIENCE)
        })
    });
    let task = task.unwrap();
    if matches!(ending, Ending::Cancellation) {
        task.cancel();
    }
    assert!(!matches!(task.join(cx), Ok(Ok(()))));
}

/// The byte at `position` of test stream number `stream`. A lost or repeated piece shows.
pub(crate) fn byte_at(stream: usize, position: usize) -> u8 {
    (position % 251 + position / 251 + stream * 7) as u8
}

pub(crate) fn bytes(stream: usize, range: std::ops::Range<usize>) -> Vec<u8> {
    range.map(|position| byte_at(stream, position)).collect()
}

pub(crate) fn open_descriptors() -> usize {
    fs::read_dir("/proc/self/fd").unwrap().count()
}

/// Sleeps for a while, in which the kernel must have nothing to do.
#[track_caller]
pub(crate) fn assert_idle(cx: &Cx) {
    cx.sleep(MOMENT).unwrap();
    let (polls, time) = (cx.counters().polls, ThreadTime::now());
    cx.sleep(MOMENT * 20).unwrap();
    let (polls, time) = (cx.counters().polls - polls, time.elapsed());
    assert!(polls < 20 && time < MOMENT * 5, "{polls} polls and {time:?} while idle");
}

/// A name that is free, and is removed afterwards.
pub(crate) struct Scratch(pub(crate) PathBuf);

impl Scratch {
    pub(crate) fn new() -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name =
            format!("cokern-{}-{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
        Self(std::env::temp_dir().join(name))
    }

    #[cfg(target_os = "linux")]
    pub(crate) fn fifo() -> Self {
        let path = Self::new();
        rustix::fs::mkfifoat(rustix::fs::CWD, &path.0, rustix::fs::Mode::RWXU).unwrap();
        path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.0);
    }
}

/// What a read gives after the peer has reset the connection. Wine 8 gives the end of the stream, also to
/// `std`, so on Windows this asks `std`.
pub(crate) fn read_after_reset(cx: &Cx) -> cokern::Result<usize> {
    if !cfg!(windows) || cx.process().is_some() {
        return Err(Error::ConnectionReset);
    }
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut near = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let far = socket2::Socket::from(listener.accept().unwrap().0);
    far.set_linger(Some(Duration::ZERO)).map(|()| drop(far)).unwrap();
    Ok(std::io::Read::read(&mut near, &mut [0])?)
}

//! Linux queues a ring's deferred work first and raises `IORING_SQ_TASKRUN` second. If the work is
//! run in between, the flag stays up with nothing behind it. These tests raise it by hand.

use std::os::fd::{BorrowedFd, RawFd};
use std::sync::atomic::{AtomicU32, Ordering};
use std::{fs, ptr};

use cokern::{Budget, Error, Kernel};
use cokern_uring::Uring;
use rustix::io_uring::{IoringSqFlags, io_uring_params, io_uring_setup};
use rustix::mm::{MapFlags, ProtFlags, mmap};

use crate::embedding::{connected, finish, settle};
use crate::harness::{MOMENT, pair, run};

/// Raises the flag of this process's one ring.
fn raise_the_hint() {
    let entry = (fs::read_dir("/proc/self/fd").unwrap().map(Result::unwrap))
        .find(|entry| fs::read_link(entry.path()).unwrap().ends_with("anon_inode:[io_uring]"));
    let ring: RawFd = entry.unwrap().file_name().to_str().unwrap().parse().unwrap();
    let mut layout = io_uring_params::default();
    // SAFETY: the parameters name no descriptor. The ring stays open, and the offset of its flags,
    // which is the same in every ring, is that of an atomic in the new mapping.
    let flags = unsafe {
        io_uring_setup(1, &mut layout).unwrap();
        let (offset, ring) = (layout.sq_off.flags as usize, BorrowedFd::borrow_raw(ring));
        let access = ProtFlags::READ | ProtFlags::WRITE;
        let start = mmap(ptr::null_mut(), offset + 4, access, MapFlags::SHARED, ring, 0).unwrap();
        AtomicU32::from_ptr(start.byte_add(offset).cast())
    };
    flags.fetch_or(IoringSqFlags::TASKRUN.bits(), Ordering::SeqCst);
}

mod a_close_returns {
    suite!(@test uring cokern_uring::Uring::new(), a_close_returns poller);
}

mod a_hosts_loop_comes_to_rest {
    suite!(@test uring cokern_uring::Uring::new(), a_hosts_loop_comes_to_rest poller);
}

fn a_close_returns(poller: fn() -> Uring) {
    run(poller, |cx| {
        let (near, far) = pair(cx);
        cx.scope(|scope| {
            // Only a socket that is being read has anything on the ring to end.
            let reader = scope.spawn(|_| near.read(&mut [0])).unwrap();
            cx.sleep(MOMENT).unwrap();
            raise_the_hint();
            near.close();
            assert_eq!((reader.join(cx).unwrap(), far.read(&mut [0])), (Err(Error::Closed), Ok(0)));
        });
    });
}

fn a_hosts_loop_comes_to_rest(poller: fn() -> Uring) {
    let mut kernel = Kernel::new(poller());
    let (near, mut far) = connected(&mut kernel);
    let reader = kernel.spawn(move |_| near.read(&mut [0])).unwrap();
    kernel.step(Budget::default()).unwrap();
    settle(&mut kernel);
    raise_the_hint();
    kernel.step(Budget::default()).unwrap();
    settle(&mut kernel);
    std::io::Write::write_all(&mut far, b"x").unwrap();
    assert_eq!(finish(&mut kernel, reader), Ok(1));
}

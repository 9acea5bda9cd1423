//! The process's one semaphore, which a signal handler may post.
//!
//! `set_up` may be called only while nothing uses it, and the other two only after that. `wait` may
//! return early.

#![allow(unsafe_code)]

pub(super) use system::{post, set_up, wait};

/// It takes no descriptor, which a program could close.
#[cfg(linux_calls)]
mod system {
    use std::mem::MaybeUninit;

    static mut SEMAPHORE: MaybeUninit<libc::sem_t> = MaybeUninit::uninit();

    pub(crate) unsafe fn set_up() -> cokern::Result<()> {
        // SAFETY: as the caller promises.
        unsafe { libc::sem_init((&raw mut SEMAPHORE).cast(), 0, 0) };
        Ok(())
    }

    pub(crate) unsafe fn post() {
        // SAFETY: as the caller promises.
        unsafe { libc::sem_post((&raw mut SEMAPHORE).cast()) };
    }

    pub(crate) unsafe fn wait() {
        // SAFETY: as the caller promises.
        unsafe { libc::sem_wait((&raw mut SEMAPHORE).cast()) };
    }
}

/// A pipe, since Apple's systems have no `sem_init`. It cannot fill up: each kind of signal is posted
/// only once until it has been forwarded.
#[cfg(not(linux_calls))]
mod system {
    use std::os::fd::IntoRawFd;
    use std::sync::atomic::{AtomicI32, Ordering::SeqCst};

    static READER: AtomicI32 = AtomicI32::new(-1);
    static WRITER: AtomicI32 = AtomicI32::new(-1);

    pub(crate) unsafe fn set_up() -> cokern::Result<()> {
        let (reader, writer) = std::io::pipe()?;
        READER.store(reader.into_raw_fd(), SeqCst);
        WRITER.store(writer.into_raw_fd(), SeqCst);
        Ok(())
    }

    pub(crate) unsafe fn post() {
        // SAFETY: it reads one byte, and the descriptor is never closed.
        unsafe { libc::write(WRITER.load(SeqCst), [0u8].as_ptr().cast(), 1) };
    }

    pub(crate) unsafe fn wait() {
        // One wake forwards every pending signal, so it takes all of their posts.
        let mut posts = [0u8; 256];
        // SAFETY: it writes within the buffer, and the descriptor is never closed.
        unsafe { libc::read(READER.load(SeqCst), posts.as_mut_ptr().cast(), posts.len()) };
    }
}

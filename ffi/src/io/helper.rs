//! A thread that makes one blocking call for a task.
//!
//! Each call gets a new thread. So it has the namespaces, credentials and filters that the task's
//! thread has at that moment, and calls that wait for a peer cannot use up a pool.

#![allow(unsafe_code)]

use core::ffi::c_int;
use core::sync::atomic::{AtomicBool, AtomicI32, Ordering::SeqCst};
use core::task::Waker;
use core::{mem, ptr};
use std::os::unix::thread::JoinHandleExt;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{Builder, JoinHandle};

use crate::status::{Errno, Result};
use crate::sys;

/// Room for glibc's resolver, and for a signal handler.
const STACK_BYTES: usize = if usize::BITS < 64 { 256 << 10 } else { 2 << 20 };

/// Linux never sends this signal, so programs have no use for it.
const INTERRUPT: c_int = libc::SIGSTKFLT;

/// How many helpers are being interrupted, and meanwhile the program's own action for [`INTERRUPT`].
static INTERRUPTING: Mutex<Option<(usize, libc::sigaction)>> = Mutex::new(None);

#[derive(Default)]
struct Progress {
    thread_id: AtomicI32,
    is_done: AtomicBool,
}

/// Dropping it lets the thread run on.
pub(super) struct Helper {
    thread: JoinHandle<()>,
    progress: Arc<Progress>,
}

/// Changes the calling thread's mask, and returns the previous one.
fn set_mask(how: c_int, signals: impl FnOnce(&mut libc::sigset_t)) -> libc::sigset_t {
    // SAFETY: all zeros is a valid set, and the pointers are to locals.
    unsafe {
        let (mut set, mut previous) = mem::zeroed();
        signals(&mut set);
        libc::pthread_sigmask(how, &set, &mut previous);
        previous
    }
}

/// Blocks every signal but faults, which must reach their handlers, and `admitted`.
fn block_signals(admitted: Option<c_int>) -> libc::sigset_t {
    let faults = [libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGSEGV, libc::SIGSYS];
    // SAFETY: the set is valid.
    set_mask(libc::SIG_SETMASK, |set| unsafe {
        libc::sigfillset(set);
        faults.into_iter().chain(admitted).for_each(|signal| _ = libc::sigdelset(set, signal));
    })
}

impl Helper {
    /// Starts `work`, with the program's signals blocked. `waker` is woken when it is done.
    ///
    /// # Errors
    /// `ENOMEM` if Linux has no thread to give. Its own `EAGAIN` would mean a timeout to callers.
    ///
    /// # Safety
    /// It is sound to run `work` on another thread, and what it borrows stays valid until
    /// [`Helper::is_done`].
    pub(super) unsafe fn start(work: impl FnOnce(), waker: Waker) -> Result<Self> {
        struct Sent<T>(T);
        // SAFETY: as the caller promises.
        unsafe impl<T> Send for Sent<T> {}

        let (work, progress) = (Sent(work), Arc::<Progress>::default());
        let shared = Arc::clone(&progress);
        let main = move || {
            shared.thread_id.store(sys::loader::thread_id(), SeqCst);
            block_signals(Some(INTERRUPT));
            ({ work }.0)();
            // From here on the signal may have the program's action again.
            block_signals(None);
            shared.is_done.store(true, SeqCst);
            waker.wake();
        };
        let builder = Builder::new().name("cokern-helper".into()).stack_size(STACK_BYTES);
        let previous = block_signals(None);
        // SAFETY: as the caller promises.
        let thread = unsafe { builder.spawn_unchecked(main) };
        set_mask(libc::SIG_SETMASK, |set| *set = previous);
        Ok(Self { thread: thread.map_err(|_| Errno(libc::ENOMEM))?, progress })
    }

    /// Whether the work has run, and has been dropped.
    pub(super) fn is_done(&self) -> bool {
        self.progress.is_done.load(SeqCst)
    }

    /// Its number in Linux, or zero before it has started.
    pub(super) fn thread_id(&self) -> c_int {
        self.progress.thread_id.load(SeqCst)
    }

    /// Calls `pause` until the work is done, and before each call makes the helper's system call fail
    /// with `EINTR`. One signal would not do, since it could come just before that call.
    pub(super) fn interrupt(&self, mut pause: impl FnMut()) {
        extern "C" fn ignore(_: c_int) {}

        let lock = || INTERRUPTING.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: all zeros is a valid action, and the pointers are to valid ones. The thread has not
        // been detached, so its handle is valid.
        unsafe {
            lock()
                .get_or_insert_with(|| {
                    let (mut ours, mut theirs): (libc::sigaction, _) = mem::zeroed();
                    ours.sa_sigaction = ignore as extern "C" fn(c_int) as usize;
                    libc::sigaction(INTERRUPT, &ours, &mut theirs);
                    (0, theirs)
                })
                .0 += 1;
            while !self.is_done() {
                libc::pthread_kill(self.thread.as_pthread_t() as _, INTERRUPT);
                pause();
            }
            let mut interrupting = lock();
            let last = interrupting.take_if(|(count, _)| {
                *count -= 1;
                *count == 0
            });
            last.inspect(|(_, theirs)| _ = libc::sigaction(INTERRUPT, theirs, ptr::null_mut()));
        }
    }
}

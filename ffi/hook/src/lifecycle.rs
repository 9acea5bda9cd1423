//! What happens as a kernel is run, and as a task starts, parks, resumes and ends.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ffi::{c_int, c_void};
use core::ops::ControlFlow;
use core::ptr;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use cokern_ffi::context::{self, Frame, Hook, Origin, Task, inside, is_own_stack};
use cokern_ffi::sys::{self, loader};
use libc::locale_t;

use crate::glibc::{at_load, jump, real};
use crate::interpose::LOADER_DEPTH_OF_HOST;
use crate::owned::exit::{CANCEL_DISABLE, HOST_CANCEL_STATE, THREAD_RESULT};
use crate::owned::libc_state::{GLOBAL_LOCALE, use_locale};
use crate::owned::{Owned, keys, mask, mutexes, residents, stop};
use crate::{locks, stdio};

struct Lifecycle;

/// glibc comes before us in the search order, so the program's calls go straight to it.
static IS_BYPASSED: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// That of the kernel's caller. Tasks start with the global one, as threads do.
    static HOST_LOCALE: Cell<locale_t> = const { Cell::new(GLOBAL_LOCALE) };
}

at_load!(|| {
    extern "C" fn in_child() {
        // SAFETY: the child has one thread, which is in `fork`.
        unsafe {
            locks::forget_waiters();
            residents::forget_all();
            stdio::forget_holders();
        }
        mask::forget_tasks();
        mutexes::forget_all();
    }

    context::set_hook(&Lifecycle);
    loader::find_locks();
    keys::start();
    IS_BYPASSED.store(is_bypassed(), Relaxed);
    cokern_ffi::io::fork::install_handlers();
    // SAFETY: the handler is safe in the child of a `fork`.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
});

/// A sanitizer may come first, since it calls the next definition.
fn is_bypassed() -> bool {
    // SAFETY: the handle is valid.
    let address = |name| Some(unsafe { loader::symbol(libc::RTLD_DEFAULT, name) }?.addr().get());
    let (Some(read), Some(glibc)) = (address(c"__read"), address(c"gnu_get_libc_version")) else {
        return true;
    };
    let in_glibc = loader::find_object(|object| match loader::is_in(object, glibc) {
        true => ControlFlow::Break(loader::is_in(object, read)),
        false => ControlFlow::Continue(()),
    });
    in_glibc == Some(true)
}

#[inline]
fn stop_if_bypassed() {
    if IS_BYPASSED.load(Relaxed) {
        stop(
            "read",
            "it is glibc's, so tasks would block: link libcokern_hook before libc, or preload it",
        );
    }
}

fn cancel_state() -> c_int {
    let mut state = 0;
    // SAFETY: the pointer is to a local.
    let mut set = |new: c_int| unsafe {
        let old = &raw mut state;
        real!(pthread_setcancelstate(new: c_int, old: *mut c_int) -> c_int);
        state
    };
    let old = set(CANCEL_DISABLE);
    set(old);
    old
}

impl Hook for Lifecycle {
    fn signal_mask(&self, task: Option<&Task>) -> u64 {
        stop_if_bypassed();
        mask::of_caller(task)
    }

    fn drive(&self, run: &mut dyn FnMut()) {
        stop_if_bypassed();
        residents::list_thread();
        // SAFETY: the caller's locale stays valid until it is put back.
        let outer = (
            HOST_LOCALE.replace(unsafe { use_locale(GLOBAL_LOCALE) }),
            HOST_CANCEL_STATE.replace(cancel_state()),
            LOADER_DEPTH_OF_HOST.replace(loader::lock_depth()),
        );
        mask::drive(run);
        // SAFETY: as above.
        unsafe { use_locale(HOST_LOCALE.replace(outer.0)) };
        HOST_CANCEL_STATE.set(outer.1);
        LOADER_DEPTH_OF_HOST.set(outer.2);
    }

    fn run_task(&self, task: &Task, origin: Origin, code: &mut dyn FnMut()) {
        stdio::take_over_files();
        let (owned, process) = (Owned::new(task, origin), sys::origin());
        // SAFETY: it leaves below, and whatever unwinds out of here stops the program.
        inside(|| unsafe { residents::enter(&owned) });
        task.owned.set(ptr::from_ref(&owned).cast());
        mask::start(task);
        if origin == Origin::Run && HOST_LOCALE.get() != GLOBAL_LOCALE {
            // SAFETY: it is the caller's. This is our own function, which has it swapped.
            unsafe { libc::uselocale(HOST_LOCALE.get()) };
        }

        run_to_exit(&owned, code);
        owned.cancel_state.set(CANCEL_DISABLE);
        // SAFETY: the frame is not kept.
        let destroy_locals =
            || unsafe { Frame::current() }.into_iter().for_each(Frame::destroy_locals);
        run_to_exit(&owned, &mut || {
            destroy_locals();
            owned.keys.destroy();
            destroy_locals();
        });

        if process.check().is_ok() && !task.is_forked() {
            if owned.uses_robust_mutexes.get() && origin == Origin::Spawn {
                locks::abandon_robust_mutexes(&owned);
            }
            // SAFETY: it has entered.
            inside(|| unsafe { end(&owned) });
        }
        task.owned.set(ptr::null());
    }

    fn park(&self, task: &Task, also_blocked: u64) {
        let Some(owned) = Owned::of(task) else { return };
        stdio::park(owned);
        owned.libc_state.swap();
        mask::park(task, &owned.withheld_signals, also_blocked);
        task.set_swapping(owned.libc_state.is_swapped() || !owned.withheld_signals.is_empty());
    }

    fn resume(&self, task: &Task) {
        let Some(owned) = Owned::of(task) else { return };
        mask::resume(task, &owned.withheld_signals);
        owned.libc_state.swap();
        stdio::resume(owned);
    }

    fn let_thread_end(&self) {
        stop_if_bypassed();
        if is_own_stack() {
            return;
        }
        residents::list_thread();
        residents::forget_cancellation();
        // SAFETY: the caller may be unwound.
        unsafe {
            if let Some(result) = THREAD_RESULT.take() {
                real!(pthread_exit(result: *mut c_void) -> ());
            }
            real!(pthread_testcancel() -> ());
        }
    }
}

/// Calls `code`, which `pthread_exit` may leave.
#[inline]
fn run_to_exit(owned: &Owned<'_>, code: &mut dyn FnMut()) {
    jump::catch(|start| {
        owned.start.set(start);
        code();
    });
}

/// # Safety
/// `owned` is a resident. The caller is inside.
unsafe fn end(owned: &Owned<'_>) {
    let continues_host = owned.origin == Origin::Run;
    if let Some(locale) = owned.libc_state.swap().filter(|_| continues_host) {
        HOST_LOCALE.set(locale);
    }
    mask::end(owned, &owned.withheld_signals, continues_host);
    // SAFETY: as the caller promises.
    unsafe { residents::leave(owned) };
    if residents::count() == 0 {
        mutexes::shrink();
    }
}

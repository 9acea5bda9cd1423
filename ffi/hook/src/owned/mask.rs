//! A signal mask for each task.
//!
//! A task runs under its own. In between, the thread blocks only what all of its tasks block, so a
//! signal gets through if it would have reached some thread. While all have one mask, as is usual,
//! none of this makes a system call.
//!
//! The calls that change a mask are not followed. They mark it as stale, and the next switch reads it.
//! A mask is a `u64` here, with bit 0 for signal 1.

#![allow(unsafe_code)]

use core::cell::{Cell, RefCell};
use core::ffi::c_int;
use core::{iter, mem, ptr};

use cokern_ffi::context::{Task, set_swapping};
use libc::{siginfo_t, sigset_t};

use crate::glibc::real;

struct Masks {
    is_stale: Cell<bool>,
    /// The thread's real mask, unless it is stale.
    in_force: Cell<u64>,
    /// That of the code which is no task. It does not count while that runs a kernel of the C API.
    host: Cell<u64>,
    is_driving: Cell<bool>,
    tasks: Cell<u32>,
    /// For each signal, how many tasks block it.
    blockers: [Cell<u32>; 64],
    blocked_by_any: Cell<u64>,
    blocked_by_all: Cell<u64>,
}

thread_local!(static MASKS: Masks = const { Masks::new() });

fn bits(mut mask: u64) -> impl Iterator<Item = usize> {
    iter::from_fn(move || {
        let bit = (mask != 0).then(|| mask.trailing_zeros() as usize)?;
        mask &= mask - 1;
        Some(bit)
    })
}

/// Sets the thread's real mask, if one is given, and returns the previous one.
pub(crate) fn exchange(new: Option<u64>) -> u64 {
    // SAFETY: on a little-endian target, a set begins with this number.
    unsafe {
        let (mut wanted, mut previous): (sigset_t, sigset_t) = mem::zeroed();
        (&raw mut wanted).cast::<u64>().write_unaligned(new.unwrap_or(0));
        let how = if new.is_some() { libc::SIG_SETMASK } else { libc::SIG_BLOCK };
        let (set, old) = (&raw const wanted, &raw mut previous);
        real!(pthread_sigmask(how: c_int, set: *const sigset_t, old: *mut sigset_t) -> c_int);
        old.cast::<u64>().read_unaligned()
    }
}

impl Masks {
    const fn new() -> Self {
        Self {
            is_stale: Cell::new(true),
            in_force: Cell::new(0),
            host: Cell::new(0),
            is_driving: Cell::new(false),
            tasks: Cell::new(0),
            blockers: [const { Cell::new(0) }; 64],
            blocked_by_any: Cell::new(0),
            blocked_by_all: Cell::new(0),
        }
    }

    /// Counts a task in with `mask`, or out with a `step` of -1.
    #[inline]
    fn count(&self, mask: u64, step: i32) {
        self.tasks.update(|count| count.wrapping_add_signed(step));
        let (concerned, mut any, mut all) = (self.blocked_by_any.get() | mask, 0, 0);
        for bit in bits(concerned) {
            let blockers = &self.blockers[bit];
            blockers.update(|count| count.wrapping_add_signed(step * (mask >> bit & 1) as i32));
            any |= u64::from(blockers.get() > 0) << bit;
            all |= u64::from(blockers.get() > 0 && blockers.get() == self.tasks.get()) << bit;
        }
        self.blocked_by_any.set(any);
        self.blocked_by_all.set(all);
    }

    fn recount(&self, old: u64, new: u64) {
        if old != new {
            self.count(old, -1);
            self.count(new, 1);
        }
    }

    /// Reads a stale mask. Its changes are those of `running`, or else the host's.
    #[inline]
    fn settle(&self, running: Option<&Task>) {
        if self.is_stale.replace(false) {
            let mask = exchange(None);
            let changed = self.in_force.replace(mask) ^ mask;
            match running {
                Some(task) => self.recount(task.signal_mask.replace(mask), mask),
                None if self.is_driving.get() => {}
                None => self.host.update(|host| host & !changed | mask & changed),
            }
        }
    }

    /// The mask for when no task runs.
    #[inline]
    fn between_tasks(&self) -> u64 {
        match (self.tasks.get(), self.is_driving.get()) {
            // Tasks that have yet to start may have inherited it.
            (0, true) => self.in_force.get(),
            (_, true) => self.blocked_by_all.get(),
            (0, false) => self.host.get(),
            (_, false) => self.blocked_by_all.get() & self.host.get(),
        }
    }

    /// Puts `mask` in force, and has later switches call us if they will have to change it.
    #[inline]
    fn apply(&self, mask: u64) {
        let is_new = self.in_force.replace(mask) != mask;
        self.update_swapping();
        if is_new {
            exchange(Some(mask));
        }
    }

    #[inline]
    fn update_swapping(&self) {
        let (any, all) = (self.blocked_by_any.get(), self.blocked_by_all.get());
        set_swapping(any != all || all != self.between_tasks() || all != self.in_force.get());
        // After the store, since a signal handler may mark it at any moment.
        core::sync::atomic::compiler_fence(core::sync::atomic::Ordering::SeqCst);
        if self.is_stale.get() {
            set_swapping(true);
        }
    }
}

/// Records that the thread's mask may change. Safe in a signal handler.
#[inline]
pub(crate) fn mark_stale() {
    MASKS.with(|masks| masks.is_stale.set(true));
    set_swapping(true);
}

/// The mask of the caller, which is `task` if that is given.
#[inline]
pub(crate) fn of_caller(task: Option<&Task>) -> u64 {
    MASKS.with(|masks| {
        masks.settle(task);
        match task {
            Some(task) => task.signal_mask.get(),
            None if masks.is_driving.get() => masks.in_force.get(),
            None => masks.host.get(),
        }
    })
}

/// Forgets the thread's tasks, in the child of a `fork`.
pub(crate) fn forget_tasks() {
    MASKS.with(|masks| {
        masks.blockers.iter().chain([&masks.tasks]).for_each(|count| count.set(0));
        for mask in [&masks.in_force, &masks.host, &masks.blocked_by_any, &masks.blocked_by_all] {
            mask.set(0);
        }
        masks.is_driving.set(false);
    });
    mark_stale();
}

/// Whether the thread is running a kernel of the C API.
pub(crate) fn is_driving() -> bool {
    MASKS.with(|masks| masks.is_driving.get())
}

/// Calls `run`, which runs a kernel, and then puts the caller's mask back.
pub(crate) fn drive(run: impl FnOnce()) {
    MASKS.with(|masks| {
        masks.settle(None);
        if masks.is_driving.replace(true) {
            // A job has called us, from within another kernel.
            let outer = masks.in_force.get();
            run();
            masks.settle(None);
            return masks.apply(outer);
        }
        masks.apply(masks.between_tasks());
        run();
        masks.settle(None);
        masks.is_driving.set(false);
        masks.apply(masks.host.get());
    });
}

#[inline]
pub(crate) fn start(task: &Task) {
    MASKS.with(|masks| {
        masks.settle(None);
        masks.count(task.signal_mask.get(), 1);
        masks.apply(task.signal_mask.get());
    });
}

/// With `continues_host`, the host gets the task's mask.
#[inline]
pub(crate) fn end(task: &Task, withheld: &Withheld, continues_host: bool) {
    MASKS.with(|masks| {
        masks.settle(Some(task));
        if continues_host {
            masks.host.set(task.signal_mask.get());
        } else {
            // As at the end of a thread, they are lost.
            withheld.take_pending(task);
        }
        masks.count(task.signal_mask.get(), -1);
        masks.apply(masks.between_tasks());
    });
}

pub(crate) fn park(task: &Task, withheld: &Withheld, also_blocked: u64) {
    MASKS.with(|masks| {
        masks.settle(Some(task));
        withheld.take_pending(task);
        withheld.also_blocked.set(also_blocked);
        masks.recount(task.signal_mask.get(), task.signal_mask.get() | also_blocked);
        masks.apply(masks.between_tasks());
    });
}

pub(crate) fn resume(task: &Task, withheld: &Withheld) {
    MASKS.with(|masks| {
        masks.settle(None);
        masks
            .recount(task.signal_mask.get() | withheld.also_blocked.take(), task.signal_mask.get());
        masks.apply(task.signal_mask.get());
        withheld.put_back(task);
    });
}

/// What a parked task keeps from the others.
#[derive(Default)]
pub(crate) struct Withheld {
    also_blocked: Cell<u64>,
    /// Signals that it has raised while it blocked them. They would be pending for its thread alone.
    pending: RefCell<Vec<siginfo_t>>,
}

impl Withheld {
    pub(crate) fn is_empty(&self) -> bool {
        self.also_blocked.get() == 0 && self.pending.borrow().is_empty()
    }

    #[inline]
    fn take_pending(&self, task: &Task) {
        for bit in bits(task.raised.take() & task.signal_mask.get()) {
            // Linux gives those for the thread first.
            while let Some(signal) = dequeue(bit) {
                let is_own = signal.si_code == libc::SI_TKILL || signal.si_signo == libc::SIGPIPE;
                // SAFETY: those two kinds have a sender.
                if !is_own || unsafe { signal.si_pid() != libc::getpid() } {
                    enqueue(&signal, false);
                    break;
                }
                self.pending.borrow_mut().push(signal);
            }
        }
    }

    fn put_back(&self, task: &Task) {
        for signal in self.pending.take() {
            enqueue(&signal, true);
            task.note_raised(signal.si_signo);
        }
    }
}

/// Takes a pending signal. glibc's own function would hide whom it was sent to.
fn dequeue(bit: usize) -> Option<siginfo_t> {
    let (set, at_once) = (1_u64 << bit, [0_usize; 2]);
    // SAFETY: all zeros is valid, and the pointers are to locals.
    unsafe {
        let mut signal: siginfo_t = mem::zeroed();
        let taken = libc::syscall(libc::SYS_rt_sigtimedwait, &set, &mut signal, &at_once, 8_usize);
        (taken > 0).then_some(signal)
    }
}

/// Makes `signal` pending again, for this thread or else for the process.
fn enqueue(signal: &siginfo_t, for_thread: bool) {
    let (number, details) = (signal.si_signo, ptr::from_ref(signal));
    // SAFETY: the pointer is valid. Linux takes any details from a thread that names itself.
    unsafe {
        match for_thread {
            true => libc::syscall(
                libc::SYS_rt_tgsigqueueinfo,
                libc::getpid(),
                libc::gettid(),
                number,
                details,
            ),
            false => libc::syscall(libc::SYS_rt_sigqueueinfo, libc::gettid(), number, details),
        }
    };
}

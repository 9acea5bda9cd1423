//! One of the program's actions for `SIGSEGV`, and a cell for it that needs no lock.

#![allow(unsafe_code)]

use core::ffi::c_int;
use core::mem;
use core::sync::atomic::{AtomicI32, AtomicU32, AtomicUsize, Ordering::SeqCst};

/// A set of signals as Linux has it: the start of libc's larger `sigset_t`.
pub(super) type Mask = [u32; 2];

#[derive(Clone, Copy)]
pub(super) struct Action {
    pub(super) handler: libc::sighandler_t,
    pub(super) flags: c_int,
    pub(super) mask: Mask,
}

impl Action {
    pub(super) const DEFAULT: Self = Self { handler: libc::SIG_DFL, flags: 0, mask: [0; 2] };

    pub(super) fn from_libc(action: &libc::sigaction) -> Self {
        // SAFETY: a `sigset_t` starts with a `Mask`.
        let mask = unsafe { (&raw const action.sa_mask).cast::<Mask>().read() };
        Self { handler: action.sa_sigaction, flags: action.sa_flags, mask }
    }

    pub(super) fn to_libc(self) -> libc::sigaction {
        // SAFETY: all zeroes is a valid `sigaction`, and a `sigset_t` starts with a `Mask`.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            (action.sa_sigaction, action.sa_flags) = (self.handler, self.flags);
            (&raw mut action.sa_mask).cast::<Mask>().write(self.mask);
            action
        }
    }

    pub(super) fn is_function(self) -> bool {
        self.handler != libc::SIG_DFL && self.handler != libc::SIG_IGN
    }

    pub(super) fn has(self, flag: c_int) -> bool {
        self.flags & flag != 0
    }
}

/// How many changes may be under way at once.
const VERSIONS: usize = 16;

/// Holds an [`Action`]. A lock could be held by the code that a signal interrupts, or by a thread
/// that a `fork` leaves behind. So a change fills in the next of a ring of versions, and then
/// makes that the current one.
pub(super) struct ActionCell {
    versions: [Version; VERSIONS],
    newest: AtomicUsize,
    current: AtomicUsize,
    /// A bit for each version that is current, or that a change is filling in.
    taken: AtomicUsize,
}

struct Version {
    handler: AtomicUsize,
    flags: AtomicI32,
    mask: [AtomicU32; 2],
}

impl Version {
    const fn new() -> Self {
        let mask = [const { AtomicU32::new(0) }; 2];
        Self { handler: AtomicUsize::new(libc::SIG_DFL), flags: AtomicI32::new(0), mask }
    }
}

impl ActionCell {
    /// It holds the default action.
    pub(super) const fn new() -> Self {
        let versions = [const { Version::new() }; VERSIONS];
        Self { versions, newest: AtomicUsize::new(0), current: AtomicUsize::new(0), taken: AtomicUsize::new(1) }
    }

    pub(super) fn get(&self) -> Action {
        self.get_numbered().1
    }

    fn get_numbered(&self) -> (usize, Action) {
        loop {
            let number = self.current.load(SeqCst);
            let Version { handler, flags, mask } = &self.versions[number % VERSIONS];
            let mask = [mask[0].load(SeqCst), mask[1].load(SeqCst)];
            let action = Action { handler: handler.load(SeqCst), flags: flags.load(SeqCst), mask };
            if self.current.load(SeqCst) == number {
                return (number, action);
            }
        }
    }

    pub(super) fn replace(&self, action: Action) -> Action {
        let bit = |number: usize| 1 << (number % VERSIONS);
        loop {
            let (old_number, old) = self.get_numbered();
            let number = self.newest.fetch_add(1, SeqCst).wrapping_add(1);
            if self.taken.fetch_or(bit(number), SeqCst) & bit(number) != 0 {
                continue;
            }
            let Version { handler, flags, mask } = &self.versions[number % VERSIONS];
            handler.store(action.handler, SeqCst);
            flags.store(action.flags, SeqCst);
            mask[0].store(action.mask[0], SeqCst);
            mask[1].store(action.mask[1], SeqCst);
            let has_won = self.current.compare_exchange(old_number, number, SeqCst, SeqCst).is_ok();
            self.taken.fetch_and(!bit(if has_won { old_number } else { number }), SeqCst);
            if has_won {
                return old;
            }
        }
    }
}

//! Catching the overflow of a lent stack.

#![allow(unsafe_code)]

use core::any::Any;
use core::fmt;
use core::ops::Range;
use core::ptr::NonNull;

use super::Header;
use crate::base::{note_stack_pointer, usage};

/// Catches the overflow of stacks that the caller supplies.
///
/// # Safety
/// Code on a guarded stack must not go on after it has written below [`Guarded::limit`] and what
/// [`prepare`](Guard::prepare) took. If a guard cannot ensure that, making one must be `unsafe`.
/// A [`Guarded`] must not be used once `protect` has replaced it, except to hand it back. Guards of
/// one type share one current stack, and no method may unwind or call into cokern.
pub unsafe trait Guard: Any + Sync {
    /// Sets up a stack, and returns how many bytes at its bottom the guard takes for itself. If that
    /// is more than there is, it must write nothing.
    ///
    /// # Safety
    /// `memory` is writable and unused.
    unsafe fn prepare(&self, memory: Range<*mut u8>) -> usize;

    /// Follows a successful [`prepare`](Guard::prepare), for a guard that has to find a stack
    /// without being told of switches. `stack` may be used until its memory is next prepared.
    ///
    /// # Safety
    /// `stack` is the one that was just prepared.
    unsafe fn prepared(&self, stack: Guarded) {
        let _ = stack;
    }

    /// Guards `stack` from now on, and returns the one that was guarded until now.
    ///
    /// This is called from outside the stack: with it just before a switch to it, and with the
    /// returned value just after control comes back. See also
    /// [`allows_hand_over`](Guard::allows_hand_over).
    ///
    /// # Safety
    /// The calls are made in that way.
    unsafe fn protect(&self, stack: Option<Guarded>) -> Option<Guarded>;

    /// Whether [`protect`](Guard::protect) needs calling. If not, switches are faster. The answer
    /// must never change.
    #[inline]
    fn follows_switches(&self) -> bool {
        true
    }

    /// Whether, on firmware, a task may call [`protect`](Guard::protect) with the next task's stack,
    /// and switch straight to that. Its own is then unguarded for a switch frame and one interrupt.
    /// Otherwise every switch goes through the kernel's loop. The answer must never change.
    #[inline]
    fn allows_hand_over(&self) -> bool {
        false
    }

    /// On firmware, a task of this guard has called the kernel with its stack pointer below `stack`.
    /// Either a frame has jumped the guard, or the caller is on a stack that has been protected since.
    /// In the first case this should stop the program.
    ///
    /// # Safety
    /// `stack` is that of the running task.
    unsafe fn check_jump(&self, stack: Guarded) {
        let _ = stack;
    }

    /// How many bytes directly below the protected stack's limit must not be read. An answer says that
    /// all else which [`prepare`](Guard::prepare) took, from any stack, may be read, and does not
    /// change. On firmware, `measure_stack` then looks there for an overflow.
    #[inline]
    fn forbidden_bytes(&self) -> Option<usize> {
        None
    }

    /// Whether none of its methods needs calling.
    #[doc(hidden)]
    #[inline]
    fn does_nothing(&self) -> bool {
        false
    }
}

/// A guard whose usage flags have been noted. Without mapped stacks it holds nothing for
/// [`Unguarded`], so that firmware without a guard has no code for one. With them it is never null,
/// which lets a header tell a mapped stack at no cost in size.
#[derive(Clone, Copy)]
pub(crate) struct NotedGuard(
    #[cfg(feature = "libc")] &'static dyn Guard,
    #[cfg(not(feature = "libc"))] Option<&'static dyn Guard>,
);

impl NotedGuard {
    /// It is inlined so that, for a known guard, only its own flags are noted.
    #[inline(always)]
    pub(crate) fn new(guard: &'static dyn Guard) -> Self {
        if usage::TRACKED && guard.follows_switches() {
            usage::SWITCHING_GUARDS.note();
        } else {
            usage::OTHER_GUARDS.note();
        }
        if guard.does_nothing() {
            return Self::NONE;
        }
        usage::GUARDS.note();
        cfg_select! {
            feature = "libc" => Self(guard),
            _ => Self(Some(guard)),
        }
    }

    pub(crate) const NONE: Self = cfg_select! {
        feature = "libc" => Self(&Unguarded(())),
        _ => Self(None),
    };

    #[inline(always)]
    pub(crate) fn get(self) -> Option<&'static dyn Guard> {
        let guard = cfg_select! {
            feature = "libc" => Some(self.0),
            _ => self.0,
        };
        guard.filter(|_| usage::GUARDS.possible())
    }
}

/// The stack that a [`Guard`] is to protect.
#[derive(Clone, Copy)]
pub struct Guarded(pub(super) NonNull<Header>);

impl Guarded {
    /// The lowest address that code may use. What the guard took lies just below.
    ///
    /// # Safety
    /// As for all that read it: the stack is the guard's current one, is just being replaced,
    /// or was passed to [`Guard::prepared`].
    pub unsafe fn limit(&self) -> *mut u8 {
        // SAFETY: a protected stack is alive.
        unsafe { self.0.as_ref().low() }
    }

    /// The stack's size in bytes.
    ///
    /// # Safety
    /// See [`Guarded::limit`].
    pub unsafe fn size(&self) -> usize {
        // SAFETY: a protected stack is alive.
        unsafe { self.0.as_ref().size() }
    }

    /// The name of its task or coroutine.
    ///
    /// # Safety
    /// See [`Guarded::limit`].
    pub unsafe fn name(&self) -> &str {
        // SAFETY: a protected stack is alive.
        unsafe { self.0.as_ref().name() }
    }
}

impl fmt::Debug for Guarded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guarded").finish_non_exhaustive()
    }
}

impl Header {
    /// Runs `switch`, which continues this owner's code, with the stack of that code protected.
    ///
    /// # Safety
    /// `switch` switches to this stack and back, and does nothing else.
    #[inline]
    pub(crate) unsafe fn protected<T>(&self, switch: impl FnOnce() -> T) -> T {
        // SAFETY: the two calls are paired around the switch.
        let outer = self
            .switching_guard()
            .map(|guard| unsafe { (guard, guard.protect(Some(Guarded(self.innermost().into())))) });
        let value = switch();
        if let Some((guard, outer)) = outer {
            // SAFETY: as above.
            unsafe { guard.protect(outer) };
        }
        value
    }

    /// Moves the guard to this task, from the one that hands over to it.
    ///
    /// # Safety
    /// Both have the same guard, which allows that. The switch follows.
    #[inline(always)]
    pub(crate) unsafe fn take_over_guard(&self) {
        if let Some(guard) = self.switching_guard() {
            // SAFETY: as the caller promises.
            unsafe { guard.protect(Some(Guarded(self.innermost().into()))) };
        }
    }

    /// Lets the guard of this running task find out whether the caller's frame has jumped it.
    #[inline]
    pub(crate) fn check_jump(&self) {
        note_stack_pointer();
        // A guard cannot know of a stack that it was not told of, nor of a handler's.
        if let Some(guard) = self.switching_guard().filter(|_| !usage::OTHER_GUARDS.possible())
            && cokern_asm::stack_pointer() < self.innermost().low().addr()
            && !cokern_asm::in_critical_section()
        {
            // SAFETY: the task is running, so its innermost stack is alive.
            unsafe { guard.check_jump(Guarded(self.innermost().into())) };
        }
    }
}

/// No guard at all.
#[derive(Debug)]
pub struct Unguarded(());

impl Unguarded {
    /// A guard that does nothing.
    ///
    /// # Safety
    /// No stack that it is used for overflows, not even through a panic or a signal handler.
    pub const unsafe fn promise() -> &'static Self {
        &Self(())
    }
}

// SAFETY: making one takes the promise that there is nothing to catch.
unsafe impl Guard for Unguarded {
    unsafe fn prepare(&self, _: Range<*mut u8>) -> usize {
        0
    }

    unsafe fn protect(&self, _: Option<Guarded>) -> Option<Guarded> {
        None
    }

    #[inline]
    fn follows_switches(&self) -> bool {
        false
    }

    #[inline]
    fn does_nothing(&self) -> bool {
        true
    }
}

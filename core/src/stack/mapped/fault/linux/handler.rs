//! What happens at a fault.
//!
//! The handler may be installed several times, each time in front of another action of the program.
//! Each such *layer* has its own entry point. So a handler that calls or restores the action that it
//! displaced reaches the layer that it saw, and through that the action before its own.

#![allow(unsafe_code)]

use core::ffi::c_int;
use core::{mem, ptr};

use libc::{siginfo_t, ucontext_t};

use super::action::{Action, ActionCell, Mask};
use super::frame::{Interrupted, MovableFrame};
use super::system;
use crate::stack::mapped::slab::Slab;
use crate::stack::mapped::{overflow, sys::executable};

pub(super) const LAYERS: usize = 6;

/// The program's action behind each layer.
pub(super) static ACTIONS: [ActionCell; LAYERS] = [const { ActionCell::new() }; LAYERS];

pub(super) type Handler = unsafe extern "C-unwind" fn(c_int, *mut siginfo_t, *mut ucontext_t);

/// The first step, on the signal stack. Reports an overflow, or returns how far it has moved the
/// signal's frame, for the entry point to follow.
///
/// # Safety
/// Here and below, the pointers are those of a `SIGSEGV`, or null if the handler that passes it on
/// has none. `entered_at` is the stack pointer on entry, or zero if the frame must stay.
pub(super) unsafe extern "C" fn prepare<const LAYER: usize>(
    info: *mut siginfo_t,
    context: *mut ucontext_t,
    entered_at: usize,
) -> usize {
    if info.is_null() || context.is_null() {
        return 0;
    }
    // SAFETY: as the caller promises.
    unsafe {
        check_for_overflow(info, context);
        let action = ACTIONS[LAYER].get();
        match MovableFrame::at(entered_at, info, context) {
            Some(frame) if action.is_function() && !action.has(libc::SA_ONSTACK) => {
                overflow::abort_if_in_guard(frame.destination);
                frame.copy()
            }
            _ => 0,
        }
    }
}

unsafe fn check_for_overflow(info: *mut siginfo_t, context: *mut ucontext_t) {
    // SAFETY: as the caller promises.
    unsafe {
        if is_fault(info) {
            overflow::abort_if_in_guard((*info).si_addr().addr());
        }
        // If another signal's frame does not fit, Linux drops that signal and sends a fault that
        // has no address and does not repeat.
        if (*info).si_code == libc::SI_KERNEL {
            for address in Interrupted::read(context).room_for_frame() {
                overflow::abort_if_in_guard(address);
            }
        }
    }
}

/// Whether the signal came from an instruction, and was not sent.
unsafe fn is_fault(info: *mut siginfo_t) -> bool {
    // SAFETY: as the caller promises.
    !info.is_null() && unsafe { (*info).si_code } > 0
}

/// The second step, on the stack that the program's handler expects. That may leave by `siglongjmp`,
/// so nothing here has a destructor.
pub(super) unsafe extern "C-unwind" fn deliver<const LAYER: usize>(
    signal: c_int,
    info: *mut siginfo_t,
    context: *mut ucontext_t,
) {
    // SAFETY: as the caller promises.
    unsafe {
        if context.is_null() {
            return run(&ACTIONS[LAYER], signal, info, context);
        }
        if allow_running_stack(info, context) {
            return;
        }
        // A handler that installs itself again, on finding ours in front, then calls the layer that
        // has called it. So the layers that a signal has visited are noted in `uc_link`, which
        // Linux clears and never reads. The base tells our note from that of another copy of cokern.
        let (link, base) = ((*context).uc_link, ACTIONS.as_ptr().addr());
        let visited = link.addr().checked_sub(base).filter(|&set| set < 1 << LAYERS).unwrap_or(0);
        match (0..=LAYER).rfind(|layer| visited & 1 << layer == 0) {
            Some(layer) => {
                (*context).uc_link = ptr::without_provenance_mut(base + (visited | 1 << layer));
                run(&ACTIONS[layer], signal, info, context);
                (*context).uc_link = link;
            }
            None => take_default_action(info),
        }
    }
}

/// Makes a stack executable if the fault came from running code there, and a library that has been
/// loaded since it was mapped asks for that. Returns whether the code can go on.
unsafe fn allow_running_stack(info: *mut siginfo_t, context: *mut ucontext_t) -> bool {
    // SAFETY: as the caller promises. A slab stays mapped while code runs on one of its stacks.
    unsafe {
        let address = Interrupted::read(context).program_counter;
        if !is_fault(info) || (*info).si_addr().addr() != address {
            return false;
        }
        let errno = errno::errno();
        let allowed = Slab::holding(address).is_some_and(|place| {
            !place.guard().contains(&address)
                && executable::check_loaded_objects()
                && place.slab.make_executable()
        });
        errno::set_errno(errno);
        allowed
    }
}

/// Does what Linux would with the action in `cell`.
unsafe fn run(cell: &ActionCell, signal: c_int, info: *mut siginfo_t, context: *mut ucontext_t) {
    let mut action = cell.get();
    if action.is_function() && action.has(libc::SA_RESETHAND) {
        action = cell.replace(Action { handler: libc::SIG_DFL, ..action });
    }
    // SAFETY: as the caller promises. The extra arguments are harmless to a handler that takes one.
    unsafe {
        if action.is_function() {
            let outer = (!context.is_null()).then(|| system::replace_mask(mask(action, context)));
            mem::transmute::<usize, Handler>(action.handler)(signal, info, context);
            outer.map(system::replace_mask);
        } else if action.handler == libc::SIG_DFL || is_fault(info) {
            take_default_action(info);
        }
    }
}

/// The signals that are blocked while `action`'s handler runs.
unsafe fn mask(action: Action, context: *mut ucontext_t) -> Mask {
    // SAFETY: as the caller promises. A `sigset_t` starts with a `Mask`.
    unsafe {
        let mut added = action.to_libc();
        if !action.has(libc::SA_NODEFER) {
            libc::sigaddset(&mut added.sa_mask, libc::SIGSEGV);
        }
        let added = Action::from_libc(&added).mask;
        let interrupted = (&raw const (*context).uc_sigmask).cast::<Mask>().read();
        [interrupted[0] | added[0], interrupted[1] | added[1]]
    }
}

unsafe fn take_default_action(info: *mut siginfo_t) {
    /// An earlier access has failed AArch64's check of its tag.
    const SEGV_MTEAERR: c_int = 8;
    // SAFETY: as the caller promises, and the default action needs nothing.
    unsafe {
        system::sigaction(Some(Action::DEFAULT));
        // An instruction's fault repeats by itself on return. These may not.
        if !is_fault(info) || matches!((*info).si_code, libc::SI_KERNEL | SEGV_MTEAERR) {
            libc::raise(libc::SIGSEGV);
        }
    }
}

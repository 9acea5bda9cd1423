//! Putting our handler in front of the program's action, and changing that action behind it.

#![allow(unsafe_code)]

use core::sync::atomic::{AtomicI32, AtomicUsize, Ordering::SeqCst};

use spin::Once;

use super::action::Action;
use super::entry::ENTRIES;
use super::handler::{ACTIONS, LAYERS};
use super::system;

static INSTALLED: Once = Once::new();
static LAYERS_IN_USE: AtomicUsize = AtomicUsize::new(0);
/// The process that [`ACTIONS`] belongs to. The child of a `vfork` shares its memory, but has
/// actions of its own.
static OWNER: AtomicI32 = AtomicI32::new(0);

/// Installs the handler, unless that has been done before.
pub(in crate::stack::mapped) fn install_once() {
    extern "C" fn note_owner() {
        // SAFETY: `getpid` has no requirements.
        OWNER.store(unsafe { libc::getpid() }, SeqCst);
    }
    if !INSTALLED.is_completed() {
        // Outside the `Once`, for which a library's constructor may wait with the loader's lock.
        system::find_sigaction();
        INSTALLED.call_once(|| {
            note_owner();
            // SAFETY: the handler is a plain function.
            unsafe { libc::pthread_atfork(None, None, Some(note_owner)) };
            move_to_front();
        });
    }
}

/// Installs the handler, also if another has displaced it.
pub(in crate::stack::mapped) fn install() {
    install_once();
    move_to_front();
}

fn move_to_front() {
    // SAFETY: it changes nothing.
    let Some(action) = (unsafe { system::sigaction(None) }) else { return };
    if layer_of(action).is_none()
        && let Some(layer) = layer_for(action)
    {
        ACTIONS[layer].replace(action);
        activate(layer, action);
    }
}

/// The layer whose entry point is `action`'s handler.
fn layer_of(action: Action) -> Option<usize> {
    ENTRIES.iter().position(|&entry| entry as usize == action.handler)
}

/// The layer that has `action`'s handler behind it already, or else a new one, if any is left.
fn layer_for(action: Action) -> Option<usize> {
    let used = &ACTIONS[..LAYERS_IN_USE.load(SeqCst)];
    let add_one = |count| (count < LAYERS).then_some(count + 1);
    (used.iter().position(|cell| cell.get().handler == action.handler))
        .or_else(|| LAYERS_IN_USE.fetch_update(SeqCst, SeqCst, add_one).ok())
}

/// Makes Linux call `layer`, which has `action` behind it.
fn activate(layer: usize, action: Action) {
    // Linux has restarted an interrupted call, or failed it, before any handler runs.
    let restart =
        if action.is_function() { action.flags & libc::SA_RESTART } else { libc::SA_RESTART };
    let flags = libc::SA_SIGINFO | libc::SA_ONSTACK | restart;
    // Other signals wait for the program's handler to start. Otherwise theirs would run on the
    // signal stack, which they may not fit.
    let ours = Action { handler: ENTRIES[layer] as usize, flags, mask: [u32::MAX; 2] };
    // SAFETY: the entry point takes the three arguments of `SA_SIGINFO`.
    unsafe { system::sigaction(Some(ours)) };
}

/// `sigaction` for `SIGSEGV` that leaves cokern's handler installed: returns the action to which
/// that passes faults on, and replaces it with `new`, if any. Safe in a signal handler.
///
/// Returns `None`, and changes nothing, if cokern's handler is not the installed one, or in the
/// child of a `vfork`. The real `sigaction` is then the one to call.
///
/// # Safety
/// As for `sigaction`.
#[doc(hidden)]
pub unsafe fn exchange_fault_action(new: Option<&libc::sigaction>) -> Option<libc::sigaction> {
    // SAFETY: neither call changes anything.
    let (layer, process) = unsafe { (layer_of(system::sigaction(None)?)?, libc::getpid()) };
    if process != OWNER.load(SeqCst) {
        return None;
    }
    let Some(new) = new.map(Action::from_libc) else { return Some(ACTIONS[layer].get().to_libc()) };
    let old = ACTIONS[layer].replace(new);
    activate(layer, new);
    Some(old.to_libc())
}

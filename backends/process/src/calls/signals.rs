//! Sending, awaiting and delivering signals.

use std::cell::Cell;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use cokern::Instant;
use libc::{EINTR, EINVAL, ESRCH};

use super::{Call, clocks};
use crate::state::open_file::Object;
use crate::state::process::{Ending, Process, Thread};
use crate::state::signals::{Action, Effect, LAST_SIGNAL, Signal, UNBLOCKABLE, bit};
use crate::stop::{Result, Stop, fail, refuse, require};

/// The size of a set of signals.
const SET_SIZE: u64 = 8;

/// Takes the next signal that `thread` has a handler for. One that kills the process does so here.
fn take_due(process: &Process, thread: &Thread) -> Result<Option<Signal>> {
    while let Some(index) = process.due_signal(thread) {
        let signal = process.signals.borrow_mut().take(index);
        let effect = process.signals.borrow().effect(signal.number);
        match effect {
            Effect::Ignored => {}
            Effect::Handled => return Ok(Some(signal)),
            Effect::Stops => return refuse(format!("signal {} would stop it", signal.number)),
            Effect::Kills => {
                process.end(Ending::Exited(ExitStatus::from_raw(signal.number)));
                return Err(Stop::Ended);
            }
        }
    }
    Ok(None)
}

/// Does to the copies of the mask and the action what the kernel does as it starts a handler.
fn note_handler(process: &Process, thread: &Thread, number: i32, mask: u64) {
    let mut signals = process.signals.borrow_mut();
    let action = signals.action(number);
    let own = if action.flags & libc::SA_NODEFER == 0 { bit(number) } else { 0 };
    thread.mask.set((mask | action.mask | own) & !UNBLOCKABLE);
    if action.flags & libc::SA_RESETHAND != 0 {
        signals.actions.remove(&number);
    }
}

fn deliver(process: &Process, thread: &Thread, signal: Signal) -> Result<()> {
    let is_blocked = thread.mask.get() & bit(signal.number) != 0;
    let wait_mask = thread.wait_mask.take().filter(|_| is_blocked);
    note_handler(process, thread, signal.number, wait_mask.map_or(thread.mask.get(), |it| it.1));
    thread.real.deliver(signal.info(), wait_mask.map(|(address, _)| address))
}

/// Lets a stopped thread run, in a handler if a signal is due.
pub(super) fn resume(process: &Process, thread: &Thread) -> Result<()> {
    match take_due(process, thread)? {
        Some(signal) => deliver(process, thread, signal),
        None => thread.real.go_on(0),
    }
}

/// Ends a call with `outcome`, and lets its thread run, in a handler if a signal is due.
pub(super) fn finish_call(call: &Call<'_>, outcome: Result<u64>) -> Result<()> {
    let Call { process, thread, request, .. } = call;
    process.run_timers();
    if !matches!(outcome, Err(Stop::Errno(EINTR))) {
        thread.wait_mask.set(None);
    }
    let (signal, real) = (take_due(process, thread)?, &thread.real);
    let restarts = |signal: Signal| {
        process.signals.borrow().action(signal.number).flags & libc::SA_RESTART != 0
    };
    let result = match outcome {
        Ok(value) => value as i64,
        Err(Stop::Errno(code)) => -i64::from(code),
        _ => -i64::from(EINTR),
    };
    match (outcome, signal) {
        (Err(Stop::Passed), None) => return real.pass(request),
        (Err(Stop::Passed), Some(_)) => real.carry_out(request)?,
        (Err(Stop::Interrupted), _) if signal.is_none_or(restarts) => real.rewind(request)?,
        (_, None) => {
            thread.wait_mask.set(None);
            return real.finish(result);
        }
        (_, Some(_)) => real.set_result(result)?,
    }
    signal.map_or_else(|| real.go_on(0), |signal| deliver(process, thread, signal))
}

/// Lets a thread take the signal that one of its instructions has raised.
pub(super) fn take_fault(process: &Process, thread: &Thread, number: i32) -> Result<()> {
    note_handler(process, thread, number, thread.mask.get());
    thread.real.go_on(number)
}

/// `rdtsc` is caught as a `SIGSEGV`. If the thread blocks that signal, the kernel has unblocked it and
/// dropped its handler, which this undoes.
pub(super) fn undo_forced_fault(process: &Process, thread: &Thread) -> Result<()> {
    if !thread.blocks(libc::SIGSEGV) {
        return Ok(());
    }
    if process.signals.borrow().effect(libc::SIGSEGV) == Effect::Handled {
        let Action { handler, flags, restorer, mask } =
            process.signals.borrow().action(libc::SIGSEGV);
        let words = [handler as u64, (flags as u32).into(), restorer, mask];
        let action = thread.real.below_stack(bytemuck::bytes_of(&words))?;
        thread
            .real
            .execute(libc::SYS_rt_sigaction, [libc::SIGSEGV as u64, action, 0, SET_SIZE, 0, 0])?;
    }
    thread.real.set_signal_mask(thread.mask.get())
}

fn read_set(call: &Call<'_>, address: u64, size: u64) -> Result<u64> {
    require(size == SET_SIZE, EINVAL)?;
    Ok(call.memory.read::<u64>(address)? & !UNBLOCKABLE)
}

/// Has the mask at `address`, unless that is null, stand in for the thread's during the call.
pub(super) fn use_mask(call: &Call<'_>, address: u64, size: u64) -> Result<()> {
    if address != 0 {
        call.thread.wait_mask.set(Some((address, read_set(call, address, size)?)));
    }
    Ok(())
}

pub(super) fn set_action(call: &Call<'_>) -> Result<u64> {
    let number = call.int(0);
    require((1..=LAST_SIGNAL).contains(&number) && call.args[3] == SET_SIZE, EINVAL)?;
    if let Some([handler, flags, restorer, mask]) =
        call.memory.read_optional::<[u64; 4]>(call.args[1])?
    {
        require(bit(number) & UNBLOCKABLE == 0, EINVAL)?;
        let action = Action { handler: handler as usize, flags: flags as i32, restorer, mask };
        call.process.signals.borrow_mut().set_action(number, action);
    }
    Err(Stop::Passed)
}

pub(super) fn set_mask(call: &Call<'_>) -> Result<u64> {
    if call.args[1] != 0 {
        let (set, mask) = (read_set(call, call.args[1], call.args[3])?, &call.thread.mask);
        mask.set(match call.int(0) {
            libc::SIG_BLOCK => mask.get() | set,
            libc::SIG_UNBLOCK => mask.get() & !set,
            libc::SIG_SETMASK => set,
            _ => return fail(EINVAL),
        });
        offer_to_others(call);
    }
    Err(Stop::Passed)
}

/// Wakes the threads that are to take a signal which the calling one no longer will.
pub(super) fn offer_to_others(call: &Call<'_>) {
    for other in call.process.threads.borrow().values() {
        if other.id != call.thread.id && call.process.due_signal(other).is_some() {
            other.wake();
        }
    }
}

pub(super) fn return_from_handler(call: &Call<'_>) -> Result<u64> {
    let real = &call.thread.real;
    real.carry_out(&call.request)?;
    let registers = real.keep_registers()?;
    call.thread.mask.set(real.signal_mask()?);
    Ok(registers.rax)
}

pub(super) fn pending(call: &Call<'_>) -> Result<u64> {
    let set = call.process.signals.borrow().pending_for(call.thread.id);
    call.memory.write(call.args[0], set & call.thread.mask.get()).map(|()| 0)
}

pub(super) fn pause(call: &Call<'_>) -> Result<u64> {
    call.block_once(Instant::NEVER, |_| Ok(None::<()>)).map(|_| 0)
}

pub(super) fn suspend(call: &Call<'_>) -> Result<u64> {
    require(call.args[0] != 0, libc::EFAULT)?;
    use_mask(call, call.args[0], call.args[1])?;
    pause(call)
}

pub(super) fn wait(call: &Call<'_>) -> Result<u64> {
    let set = read_set(call, call.args[0], call.args[3])?;
    let deadline = clocks::after(call, call.args[2], clocks::NANOSECOND)?;
    let take = || call.process.signals.borrow_mut().take_from(call.thread.id, set);
    let signal = call.block_once(deadline, |_| Ok(take()))?.ok_or(Stop::Errno(libc::EAGAIN))?;
    call.memory.write_optional(call.args[1], signal.info())?;
    Ok(signal.number as u64)
}

fn raise(call: &Call<'_>, signal: Signal) -> Result<u64> {
    require((0..=LAST_SIGNAL).contains(&signal.number), EINVAL)?;
    call.describe(signal.number);
    if signal.number != 0 {
        call.process.raise(Signal { sender: call.process.id as i32, ..signal });
        call.has_woken.set(true);
    }
    Ok(0)
}

/// Its host has no other process.
pub(super) fn send(call: &Call<'_>) -> Result<u64> {
    require([0, call.process.id].contains(&call.int(0).unsigned_abs()), ESRCH)?;
    raise(call, Signal::new(call.int(1), libc::SI_USER))
}

pub(super) fn queue(call: &Call<'_>) -> Result<u64> {
    require(call.int(0) as u32 == call.process.id, ESRCH)?;
    let [_, code, _, value] = call.memory.read::<[u64; 4]>(call.args[2])?;
    raise(call, Signal { value, ..Signal::new(call.int(1), code as i32) })
}

pub(super) fn send_to_thread(
    call: &Call<'_>,
    process: i32,
    thread: i32,
    number: i32,
) -> Result<u64> {
    let exists = call.process.threads.borrow().contains_key(&(thread as u32));
    require(exists && process as u32 == call.process.id, ESRCH)?;
    raise(call, Signal { thread: Some(thread as u32), ..Signal::new(number, libc::SI_TKILL) })
}

/// What a write to a closed pipe or connection brings, besides `EPIPE`.
pub(super) fn raise_broken_pipe(call: &Call<'_>) {
    let (thread, sender) = (Some(call.thread.id), call.process.id as i32);
    call.process.raise(Signal { thread, sender, ..Signal::new(libc::SIGPIPE, libc::SI_USER) });
}

pub(super) fn open_file(call: &Call<'_>, flags: i32) -> Result<u64> {
    let set = read_set(call, call.args[1], call.args[2])?;
    require(flags & !(libc::O_CLOEXEC | libc::O_NONBLOCK) == 0, EINVAL)?;
    if call.int(0) == -1 {
        return call.process.open(Object::Signals(Cell::new(set)), flags | libc::O_RDWR);
    }
    let Object::Signals(own) = &call.file(0)?.object else { return fail(EINVAL) };
    own.set(set);
    Ok(call.int(0) as u64)
}

/// Fills `buffer` with a `signalfd_siginfo` for each pending signal of `set`, as far as they fit.
pub(super) fn read_file(call: &Call<'_>, set: u64, buffer: &mut [u8]) -> Result<usize> {
    require(buffer.len() >= 128, EINVAL)?;
    let mut length = 0;
    for record in buffer.chunks_exact_mut(128) {
        let signal = call.process.signals.borrow_mut().take_from(call.thread.id, set);
        let Some([number, _, code, _, sender, user, low, high, ..]) = signal.map(|it| it.info())
        else {
            break;
        };
        let fields = [number, 0, code, sender, user, 0, 0, 0, 0, 0, 0, low, low, high];
        record[..size_of_val(&fields)].copy_from_slice(bytemuck::bytes_of(&fields));
        length += record.len();
    }
    require(length > 0, libc::EAGAIN).map(|()| length)
}

//! One thread of the real process. It runs only between a resumption and [`RealThread::next_event`].

use std::cell::Cell;
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;

use libc::{SIGSEGV, SIGSTOP, SIGTRAP, c_long, pid_t, user_regs_struct};

use super::{Halt, SignalInfo, Tracee, filter, sys};
use crate::stop::{Result, Stop};

pub(super) const CALL_INSTRUCTION: [u8; 2] = [0x0F, 0x05];
const RDTSC: [u8; 2] = [0x0F, 0x31];
const RDTSCP: [u8; 3] = [0x0F, 0x01, 0xF9];
/// The stop at a call's entry and at its exit.
const AT_CALL: i32 = SIGTRAP | 0x80;
/// What a function may use below its stack pointer.
const RED_ZONE: u64 = 128;
/// In `orig_rax`, it keeps the kernel from repeating an interrupted call.
const NO_CALL: u64 = u64::MAX;

/// A system call that the program makes.
#[derive(Clone, Copy)]
pub(crate) struct Request {
    /// `None` for a call of 32-bit code.
    pub(crate) number: Option<u32>,
    pub(crate) arguments: [u64; 6],
    /// The address of its instruction.
    site: u64,
}

impl Request {
    pub(super) fn new(data: &libc::seccomp_data) -> Self {
        let number = filter::is_native(data.arch).then_some(data.nr as u32);
        let site = data.instruction_pointer.wrapping_sub(CALL_INSTRUCTION.len() as u64);
        Self { number, arguments: data.args, site }
    }
}

/// What a thread has done.
pub(crate) enum Event {
    Call(Request),
    /// `rdtsc`, or with `true`, `rdtscp`.
    ReadsCounter(bool),
    /// An instruction has raised this signal.
    Fault(i32),
}

#[derive(Clone, Copy)]
#[allow(clippy::large_enum_variant, reason = "each thread has one, in a `Cell`")]
enum State {
    Running,
    /// It waits for the answer to the notification with this id.
    InCall(u64),
    /// It is stopped for ptrace, and is to go on with these registers.
    Stopped(user_regs_struct),
}

pub(crate) struct RealThread {
    pub(crate) tracee: Rc<Tracee>,
    pub(super) id: pid_t,
    state: Cell<State>,
    /// Where it has made its last call. The simulator's own calls use the same instruction.
    pub(super) call_site: Cell<u64>,
}

impl RealThread {
    pub(super) fn new(tracee: Rc<Tracee>, id: pid_t) -> Self {
        Self { tracee, id, state: Cell::new(State::Running), call_site: Cell::new(0) }
    }

    /// Waits while it runs.
    pub(crate) fn next_event(&self) -> Result<Event> {
        loop {
            match self.tracee.await_halt(self.id)? {
                Halt::Call(id, request) => {
                    self.state.set(State::InCall(id));
                    self.call_site.set(request.site);
                    return Ok(Event::Call(request));
                }
                Halt::Traced(signal) => match self.fault(signal)? {
                    Some(event) => return Ok(event),
                    None => sys::resume(self.id, 0)?,
                },
                Halt::Ended => return Err(Stop::Ended),
            }
        }
    }

    /// `None` for a signal from outside, which the program must not see.
    fn fault(&self, signal: i32) -> Result<Option<Event>> {
        let [_, _, code, ..] = sys::signal_info(self.id)?;
        let faults = [SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, SIGTRAP];
        if code <= 0 || !faults.contains(&signal) {
            return Ok(None);
        }
        let registers = sys::registers(self.id)?;
        self.set_stopped(registers);
        let is_protected = (signal, code) == (SIGSEGV, libc::SI_KERNEL);
        Ok(Some(if is_protected && self.tracee.read(registers.rip).ok() == Some(RDTSC) {
            Event::ReadsCounter(false)
        } else if is_protected && self.tracee.read(registers.rip).ok() == Some(RDTSCP) {
            Event::ReadsCounter(true)
        } else {
            Event::Fault(signal)
        }))
    }

    pub(super) fn set_stopped(&self, registers: user_regs_struct) {
        self.state.set(State::Stopped(registers));
    }

    pub(super) fn await_stop(&self) -> Result<user_regs_struct> {
        loop {
            match self.tracee.await_halt(self.id)? {
                Halt::Traced(_) => return self.keep_registers(),
                Halt::Call(..) => {}
                Halt::Ended => return Err(Stop::Ended),
            }
        }
    }

    /// Makes the registers that it has now those that it goes on with.
    pub(crate) fn keep_registers(&self) -> Result<user_regs_struct> {
        Ok(sys::registers(self.id).inspect(|registers| self.set_stopped(*registers))?)
    }

    /// Takes it out of its call, if it is in one, so that ptrace can steer it.
    pub(super) fn stop(&self) -> Result<user_regs_struct> {
        self.tracee.check_alive()?;
        if let State::Stopped(registers) = self.state.get() {
            return Ok(registers);
        }
        sys::signal_thread(self.tracee.id, self.id, SIGSTOP)?;
        self.await_stop()
    }

    fn resume(&self, registers: user_regs_struct, signal: i32) -> Result<()> {
        self.state.set(State::Running);
        sys::set_registers(self.id, user_regs_struct { orig_rax: NO_CALL, ..registers })?;
        Ok(sys::resume(self.id, signal)?)
    }

    /// Answers its notification. Returns false if it has none, or a signal from outside has ended that.
    fn answer(&self, result: Option<i64>) -> Result<bool> {
        let State::InCall(id) = self.state.get() else { return Ok(false) };
        let is_answered = sys::answer(self.tracee.listener()?.as_fd(), id, result).is_ok();
        if is_answered {
            self.state.set(State::Running);
        }
        Ok(is_answered)
    }

    /// Ends its call with `result`, and lets it run.
    pub(crate) fn finish(&self, result: i64) -> Result<()> {
        if self.answer(Some(result))? {
            return Ok(());
        }
        self.set_result(result)?;
        self.resume(self.stop()?, 0)
    }

    /// Has the kernel carry out its call, and lets it run.
    pub(crate) fn pass(&self, request: &Request) -> Result<()> {
        if self.answer(None)? {
            return Ok(());
        }
        self.carry_out(request)?;
        self.resume(self.stop()?, 0)
    }

    /// Has the kernel carry out its call, and leaves it stopped.
    pub(crate) fn carry_out(&self, request: &Request) -> Result<()> {
        let number = request.number.map_or(-1, c_long::from);
        self.set_result(self.execute_raw(number, request.arguments)?)
    }

    /// Stops it, as if its call had returned `result`.
    pub(crate) fn set_result(&self, result: i64) -> Result<()> {
        self.set_stopped(user_regs_struct { rax: result as u64, ..self.stop()? });
        Ok(())
    }

    /// Stops it, so that it will make its call again.
    pub(crate) fn rewind(&self, request: &Request) -> Result<()> {
        let (registers, rax) = (self.stop()?, request.number.unwrap_or(0).into());
        self.set_stopped(user_regs_struct { rax, rip: request.site, ..registers });
        Ok(())
    }

    /// Lets it run from a stop, and take the signal of its fault unless that is zero.
    pub(crate) fn go_on(&self, signal: i32) -> Result<()> {
        self.resume(self.stop()?, signal)
    }

    /// Ends its `rdtsc` or `rdtscp` with `count`, and lets it run.
    pub(crate) fn give_counter(&self, count: u64, with_processor: bool) -> Result<()> {
        let mut registers = self.stop()?;
        (registers.rax, registers.rdx) = (count & 0xFFFF_FFFF, count >> 32);
        registers.rcx = if with_processor { 0 } else { registers.rcx };
        registers.rip += if with_processor { RDTSCP.len() } else { RDTSC.len() } as u64;
        self.resume(registers, 0)
    }

    /// Lets it run from a stop, into its handler for a signal. If it blocks that signal, `wait_mask` is
    /// the address of a mask that does not.
    pub(crate) fn deliver(&self, info: SignalInfo, wait_mask: Option<u64>) -> Result<()> {
        let (registers, signal) = (self.stop()?, info[0]);
        sys::signal_thread(self.tracee.id, self.id, signal)?;
        if let Some(mask) = wait_mask {
            // It returns at once, and has the kernel put the old mask back after the handler.
            self.execute_raw(libc::SYS_rt_sigsuspend, [mask, 8, 0, 0, 0, 0])?;
        }
        self.resume(registers, 0)?;
        loop {
            match self.tracee.await_halt(self.id)? {
                Halt::Traced(taken) if taken == signal => break,
                Halt::Traced(_) => sys::resume(self.id, 0)?,
                Halt::Call(..) => return Err(Stop::Refused(format!("it missed signal {signal}"))),
                Halt::Ended => return Err(Stop::Ended),
            }
        }
        sys::set_signal_info(self.id, info)?;
        Ok(sys::resume(self.id, signal)?)
    }

    pub(crate) fn signal_mask(&self) -> Result<u64> {
        self.stop()?;
        Ok(sys::signal_mask(self.id)?)
    }

    pub(crate) fn set_signal_mask(&self, mask: u64) -> Result<()> {
        self.stop()?;
        Ok(sys::set_signal_mask(self.id, mask)?)
    }

    /// Gives the real process a copy of `file` as its descriptor `number`, for the call that it is in.
    pub(crate) fn lend(&self, file: BorrowedFd<'_>, number: u32) -> Result<()> {
        let State::InCall(id) = self.state.get() else { return Err(Stop::Ended) };
        Ok(sys::lend(self.tracee.listener()?.as_fd(), id, file, number)?)
    }

    /// Copies `bytes` to the unused part of its stack, and returns their address.
    pub(crate) fn below_stack(&self, bytes: &[u8]) -> Result<u64> {
        let address = (self.stop()?.rsp - RED_ZONE - bytes.len() as u64) & !15;
        self.tracee.write_bytes(address, bytes).map(|()| address)
    }

    /// Has it make a real call, in place of the one that it is in. It stays stopped.
    pub(crate) fn execute(&self, number: c_long, arguments: [u64; 6]) -> Result<u64> {
        match self.execute_raw(number, arguments)? {
            error @ -4095..0 => Err(Stop::Errno(-error as i32)),
            value => Ok(value as u64),
        }
    }

    fn execute_raw(&self, number: c_long, [rdi, rsi, rdx, r10, r8, r9]: [u64; 6]) -> Result<i64> {
        let own = self.stop()?;
        let (rip, rax, orig_rax) = (self.call_site.get(), number as u64, NO_CALL);
        let call = user_regs_struct { rip, rax, orig_rax, rdi, rsi, rdx, r10, r8, r9, ..own };
        sys::set_registers(self.id, call)?;
        sys::resume_to_call(self.id)?;
        let mut has_entered = false;
        loop {
            match self.tracee.await_halt(self.id)? {
                Halt::Call(id, _) => _ = sys::answer(self.tracee.listener()?.as_fd(), id, None),
                Halt::Traced(AT_CALL) if has_entered => {
                    return Ok(sys::registers(self.id)?.rax as i64);
                }
                Halt::Traced(reason) => {
                    has_entered |= reason == AT_CALL;
                    sys::resume_to_call(self.id)?;
                }
                Halt::Ended => return Err(Stop::Ended),
            }
        }
    }

    /// Has it start a thread with `clone`. Both stay stopped.
    pub(crate) fn start_thread(&self, arguments: [u64; 6]) -> Result<Self> {
        let id = self.execute(libc::SYS_clone, arguments)?;
        let new = Self::new(Rc::clone(&self.tracee), id as pid_t);
        new.call_site.set(self.call_site.get());
        // It has inherited the flags that the kernel was given, which are not the program's.
        new.set_stopped(user_regs_struct { rdi: self.stop()?.rdi, ..new.await_stop()? });
        Ok(new)
    }

    /// Has the kernel carry out its `exit`, and waits until it is gone. It is not the first thread.
    pub(crate) fn exit(&self, request: &Request) -> Result<()> {
        if !self.answer(None)? {
            self.rewind(request)?;
            self.go_on(0)?;
        }
        loop {
            match self.tracee.await_halt(self.id)? {
                Halt::Call(id, _) => _ = sys::answer(self.tracee.listener()?.as_fd(), id, None),
                Halt::Traced(_) => sys::resume(self.id, 0)?,
                Halt::Ended => return Ok(()),
            }
        }
    }
}

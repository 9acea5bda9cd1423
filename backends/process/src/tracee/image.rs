//! What is done to a program between its `exec` and its first instruction.

use std::io;

use libc::{AT_EGID, AT_EUID, AT_GID, AT_IGNORE, AT_NULL, AT_RANDOM, AT_SYSINFO_EHDR, AT_UID};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::spawn::forbidden;
use super::thread::CALL_INSTRUCTION;
use super::{Filter, RealThread, sys};
use crate::stop::{Result, Stop};

/// The code segment of 64-bit programs.
const NATIVE_CODE: u64 = 0x33;
const OPTIONS: i32 = libc::PTRACE_O_EXITKILL
    | libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_TRACEEXEC
    | libc::PTRACE_O_TRACESYSGOOD;

impl RealThread {
    /// Puts the filter in place. That cannot be done before the `exec`, since nobody would be there yet to
    /// answer the calls that it catches.
    pub(super) fn confine(&self, filter: &Filter) -> io::Result<()> {
        let descriptor = self.install(filter).map_err(|stop| match stop {
            Stop::Errno(code) => forbidden("seccomp", &io::Error::from_raw_os_error(code)),
            Stop::Refused(why) => io::Error::other(why),
            _ => io::Error::other(format!("it ended at once, with {}", self.tracee.kill())),
        })?;
        let process = Pid::from_child(&self.tracee.child.borrow());
        let listener = pidfd_open(process, PidfdFlags::empty())
            .and_then(|process| pidfd_getfd(process, descriptor, PidfdGetfdFlags::empty()))
            .map_err(|error| match error {
                rustix::io::Errno::MFILE | rustix::io::Errno::NFILE => error.into(),
                _ => forbidden("pidfd_getfd", &error.into()),
            })?;
        self.tracee.listener.replace(Some(listener));
        Ok(())
    }

    /// Returns the program's descriptor for the filter's listener.
    fn install(&self, filter: &Filter) -> Result<i32> {
        let (tracee, start) = (&self.tracee, self.await_stop()?);
        sys::set_options(self.id, OPTIONS)?;
        sys::set_signal_mask(self.id, 0)?;
        self.check_native()?;
        let (code, length) = (self.below_stack(bytemuck::cast_slice(&filter.0))?, filter.0.len());
        let program = code - 16;
        tracee.write(program, [length as u64, code])?;

        // There is no call to repeat yet, so the first instruction is made one for a moment.
        let first_word = tracee.read::<u64>(start.rip)?;
        sys::poke(self.id, start.rip, u16::from_le_bytes(CALL_INSTRUCTION).into())?;
        self.call_site.set(start.rip);
        let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
        let descriptor = self.execute(libc::SYS_seccomp, [mode.into(), flags, program, 0, 0, 0])?;
        sys::poke(self.id, start.rip, first_word)?;
        Ok(descriptor as i32)
    }

    fn check_native(&self) -> Result<()> {
        match self.stop()?.cs {
            NATIVE_CODE => Ok(()),
            _ => Err(Stop::Refused("only programs for x86-64 can be simulated".into())),
        }
    }

    /// Changes what the kernel has told a new program: its user, its first random bytes, and where the
    /// vDSO is, through which it would read the real clocks without a call.
    pub(crate) fn edit_auxiliary_vector(&self, user: u32, random: [u8; 16]) -> Result<()> {
        self.check_native()?;
        let (tracee, stack) = (&self.tracee, self.stop()?.rsp);
        // The count of arguments, the arguments and the environment come first.
        let mut address = stack + 8 * (tracee.read::<u64>(stack)? + 2);
        while tracee.read::<u64>(address)? != 0 {
            address += 8;
        }
        for address in (address + 8..).step_by(16) {
            match tracee.read::<[u64; 2]>(address)? {
                [AT_NULL, _] => break,
                [AT_SYSINFO_EHDR, _] => tracee.write(address, [AT_IGNORE, 0])?,
                [AT_RANDOM, bytes] => tracee.write(bytes, random)?,
                [AT_UID | AT_EUID | AT_GID | AT_EGID, _] => {
                    tracee.write(address + 8, u64::from(user))?
                }
                _ => {}
            }
        }
        Ok(())
    }
}

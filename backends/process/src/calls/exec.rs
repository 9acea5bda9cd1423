//! Replacing the program with another, as `env` and scripts do.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::Call;
use crate::state::overlay::Entry;
use crate::state::process::{Process, Thread, USER};
use crate::state::signals::ALARM;
use crate::stop::{Result, fail, refuse};

/// Prepares a program that the kernel has just loaded from `path`.
pub(crate) fn begin_program(process: &Process, thread: &Thread, path: &Path) -> Result<()> {
    let (mut random, mut name) = ([0; 16], [0; 16]);
    process.cx.fill_random(&mut random)?;
    thread.real.edit_auxiliary_vector(USER, random)?;
    let file_name = path.file_name().unwrap_or_default().as_bytes();
    name[..15].iter_mut().zip(file_name).for_each(|(to, from)| *to = *from);
    thread.name.set(name);
    process.executable.replace(
        std::fs::read_link(format!("/proc/{}/exe", process.tracee.id()))
            .unwrap_or_else(|_| path.into()),
    );
    Ok(())
}

pub(super) fn execute(call: &Call<'_>) -> Result<u64> {
    let Call { process, thread, .. } = *call;
    let place = call.place(libc::AT_FDCWD, call.args[0], true)?.existing()?;
    process.host.quote(place.path.display());
    match place.entry {
        Entry::Real(_) if thread.id == process.id && process.threads.borrow().len() == 1 => {}
        Entry::Real(_) => return refuse("the program has other threads"),
        Entry::Disk(_) if !place.entry.is_directory() => {
            return refuse(
                "the file is on the simulated disk, where the real kernel cannot load it",
            );
        }
        _ => return fail(libc::EACCES),
    }
    let path = thread.real.below_stack(&[place.path.as_os_str().as_bytes(), b"\0"].concat())?;
    thread.real.execute(libc::SYS_execve, [path, call.args[1], call.args[2], 0, 0, 0])?;
    thread.real.keep_registers()?;
    begin_program(process, thread, &place.path)?;
    thread.exit_futex.set(0);
    process.descriptors.borrow_mut().retain(|_, descriptor| !descriptor.closes_on_exec);
    let mut signals = process.signals.borrow_mut();
    signals.actions.retain(|_, action| action.handler == libc::SIG_IGN);
    signals.timers.retain(|id, _| *id == ALARM);
    Ok(0)
}

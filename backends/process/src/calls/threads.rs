//! Starting and ending threads. They are real, and run one at a time; their ids are simulated.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::rc::Rc;

use libc::{CLONE_CHILD_CLEARTID, CLONE_CHILD_SETTID, CLONE_PARENT_SETTID, CLONE_THREAD};

use super::serve::serve_thread;
use super::{Call, futexes, signals};
use crate::state::process::{Ending, Thread};
use crate::stop::{Result, Stop, refuse};

pub(super) const ONE_PROCESS: &str = "a host has one process, so the program cannot fork or spawn";

/// What every thread shares, and what it may.
const REQUIRED: i32 =
    libc::CLONE_VM | libc::CLONE_FS | libc::CLONE_FILES | libc::CLONE_SIGHAND | CLONE_THREAD;
const OPTIONAL: i32 = libc::CLONE_SYSVSEM | libc::CLONE_SETTLS | libc::CLONE_DETACHED;
/// With these, the real kernel would write real ids.
const SIMULATED: i32 = CLONE_PARENT_SETTID | CLONE_CHILD_SETTID | CLONE_CHILD_CLEARTID;
/// For the simulator's frames. The program's are in its own process.
const TASK_STACK: usize = 256 << 10;

pub(super) fn start(call: &Call<'_>) -> Result<u64> {
    let (process, flags, [_, _, parent_word, child_word, ..]) =
        (call.process, call.int(0), call.args);
    if flags & CLONE_THREAD == 0 {
        return refuse(ONE_PROCESS);
    } else if flags & !(OPTIONAL | SIMULATED) != REQUIRED {
        return refuse(format!("no usual thread has the flags {flags:#x}"));
    }
    // The new thread inherits the other registers, and musl keeps its function in one.
    let mut arguments = call.args;
    arguments[0] = (flags & !SIMULATED) as u64;
    let real = match call.thread.real.start_thread(arguments) {
        Err(Stop::Errno(libc::EAGAIN | libc::ENOMEM)) => {
            return refuse("the real machine has no room for a thread");
        }
        outcome => outcome?,
    };
    process.last_thread.update(|id| id + 1);
    let thread = Rc::new(Thread::new(process.last_thread.get(), real));
    thread.mask.set(call.thread.mask.get());
    thread.name.set(call.thread.name.get());
    thread.exit_futex.set(if flags & CLONE_CHILD_CLEARTID == 0 { 0 } else { child_word });
    for (flag, address) in [(CLONE_PARENT_SETTID, parent_word), (CLONE_CHILD_SETTID, child_word)] {
        if flags & flag != 0 {
            _ = call.memory.write(address, thread.id);
        }
    }
    let (id, shared) = (thread.id, Rc::clone(process));
    process.threads.borrow_mut().insert(id, Rc::clone(&thread));
    let builder = call.cx.task().name("thread").stack_size(TASK_STACK);
    let task = builder.spawn(move |_| serve_thread(&shared, &thread));
    let task = task.or_else(|error| refuse(format!("there is no task for the thread: {error}")))?;
    process.tasks.borrow_mut().retain(|task| !task.is_finished());
    process.tasks.borrow_mut().push(task);
    call.has_woken.set(true);
    Ok(id.into())
}

pub(super) fn exit(call: &Call<'_>) -> Result<u64> {
    let Call { process, thread, .. } = *call;
    if process.threads.borrow().len() == 1 {
        return exit_process(call);
    }
    // The first thread only stays in its call, since the process's memory is reached through its id.
    if thread.id != process.id {
        thread.real.exit(&call.request)?;
    }
    process.threads.borrow_mut().remove(&thread.id);
    if thread.exit_futex.get() != 0 && call.memory.write(thread.exit_futex.get(), 0_u32).is_ok() {
        futexes::wake(call, thread.exit_futex.get(), u32::MAX, 1);
    }
    signals::offer_to_others(call);
    Err(Stop::ThreadEnded)
}

pub(super) fn exit_process(call: &Call<'_>) -> Result<u64> {
    call.describe(call.int(0));
    call.process.end(Ending::Exited(ExitStatus::from_raw((call.int(0) & 0xFF) << 8)));
    Err(Stop::Ended)
}

pub(super) fn set_exit_futex(call: &Call<'_>) -> Result<u64> {
    call.thread.exit_futex.set(call.args[0]);
    Ok(call.thread.id.into())
}

pub(super) fn yield_now(call: &Call<'_>) -> Result<u64> {
    Ok(call.cx.yield_now().map(|()| 0)?)
}

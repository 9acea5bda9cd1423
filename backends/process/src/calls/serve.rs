//! The loop of the task that serves one thread.

use std::rc::Rc;

use cokern::Error;
use cokern::kernel::Wait;
use syscalls::x86_64::Sysno;

use super::call::park;
use super::table::{self, Treatment};
use super::{Call, signals};
use crate::state::process::{Ending, Process, Thread};
use crate::stop::{Result, Stop, refuse};
use crate::tracee::{Event, Request};

/// Of the calls that need not be steps, one in this many is, so that a loop of them lets time pass.
const PRIVATE_CALLS: u32 = 64;

/// Serves the first thread, and returns once the process and the tasks of all its threads have ended.
pub(crate) fn serve_process(process: &Rc<Process>) -> &Ending {
    let first = Rc::clone(&process.threads.borrow()[&process.id]);
    serve_thread(process, &first);
    let ending = loop {
        match process.ending.get() {
            Some(ending) => break ending,
            None if park(&process.cx, &Wait::new("exit").until(process.run_timers())).is_err() => {
                process.end(Ending::Cancelled);
            }
            None => {}
        }
    };
    process.tasks.take().into_iter().for_each(|task| _ = task.join(&process.cx));
    ending
}

/// `thread` is stopped.
pub(super) fn serve_thread(process: &Rc<Process>, thread: &Rc<Thread>) {
    process.host.omit_locations();
    let serve = || -> Result<std::convert::Infallible> {
        let waker = process.cx.waker()?;
        thread.waker.get_or_init(|| waker);
        signals::resume(process, thread)?;
        loop {
            match thread.real.next_event()? {
                Event::Call(request) => serve_call(process, thread, request)?,
                Event::ReadsCounter(with_processor) => {
                    signals::undo_forced_fault(process, thread)?;
                    thread.real.give_counter(read_counter(process, thread)?, with_processor)?
                }
                Event::Fault(signal) => signals::take_fault(process, thread, signal)?,
            }
        }
    };
    let Err(stop) = serve();
    match stop {
        Stop::ThreadEnded => {}
        Stop::Cancelled => process.end(Ending::Cancelled),
        Stop::Ended => process.end(Ending::Exited(process.tracee.kill())),
        Stop::Refused(why) => process.end(Ending::Refused(format!("cannot go on: {why}"))),
        other => process.end(Ending::Refused(format!("cannot go on: {other:?}"))),
    }
}

/// Whether a call that touches nothing which other hosts or the test can see must be a step all the same.
fn needs_step(process: &Process, thread: &Thread) -> bool {
    thread.private_calls.update(|count| count + 1);
    process.threads.borrow().len() > 1 || thread.private_calls.get() >= PRIVATE_CALLS
}

/// The processor's counter has a tick for each nanosecond, and never gives a value twice.
fn read_counter(process: &Process, thread: &Thread) -> Result<u64> {
    if needs_step(process, thread) {
        thread.private_calls.set(0);
        process.cx.checkpoint("rdtsc")?;
    }
    process.counter.update(|last| process.cx.now().as_nanos().max(last + 1));
    Ok(process.counter.get())
}

fn serve_call(process: &Rc<Process>, thread: &Rc<Thread>, request: Request) -> Result<()> {
    let known = request.number.and_then(|number| Sysno::new(number as usize));
    let call = Call::new(process, thread, known.map_or("syscall", |it| it.name()), request);
    let outcome = answer(&call, known.map_or(table::UNKNOWN, table::treatment));
    if call.has_stepped.get() && known.is_some_and(table::is_minor) {
        process.host.mark_minor();
    }
    match &outcome {
        Ok(_) | Err(Stop::Passed | Stop::Interrupted) => {}
        Err(Stop::Errno(code)) if call.has_stepped.get() => {
            let missing = call.missing.take().filter(|_| *code == libc::ENOENT);
            missing.inspect(|path| process.host.quote(path.display()));
            process.host.failed(Error::from_errno(*code))
        }
        Err(Stop::Errno(_)) => {}
        Err(Stop::Refused(why)) => {
            let name = match (known, request.number) {
                (Some(_), _) => format!("`{}`", call.name),
                (None, Some(number)) => format!("system call {number}"),
                (None, None) => "a system call of 32-bit code".into(),
            };
            process
                .end(Ending::Refused(format!("called {name}, which cannot be simulated: {why}")));
            return Err(Stop::Ended);
        }
        Err(_) => return outcome.map(drop),
    }
    // The thread that it has woken may run before the code that follows the call.
    if call.has_woken.get() && process.threads.borrow().len() > 1 {
        process.cx.checkpoint("return")?;
        process.host.mark_minor();
    }
    call.check_running()?;
    signals::finish_call(&call, outcome)
}

fn answer(call: &Call<'_>, treatment: Treatment) -> Result<u64> {
    if needs_step(call.process, call.thread)
        || matches!(treatment, Treatment::Shared(_) | Treatment::Refused(_))
    {
        call.step()?;
    }
    match treatment {
        Treatment::Shared(handler) | Treatment::Private(handler) => handler(call),
        Treatment::Returns(value) => Ok(value.into()),
        Treatment::Fails(code) => Err(Stop::Errno(code)),
        Treatment::Passed => Err(Stop::Passed),
        Treatment::Refused(why) => refuse(why),
    }
}

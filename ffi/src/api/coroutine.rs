//! Coroutines, which are resumed by hand and need no kernel.

#![allow(unsafe_code)]

use core::cell::RefCell;
use core::ffi::{c_int, c_void};
use core::ptr;

use cokern::coroutine::CoroutineBuilder;
use cokern::inspect::State;
use cokern::{Coroutine, Resumed, Yielder};

use super::options::{Settings, cokern_options, configured};
use crate::context::{Frame, Preserved, Resumption, Role, Task, inside, switching};
use crate::handle::{self, InUse};
use crate::status::{Errno, Result, code, report, required, status};

type Value = *mut c_void;

/// A function with a stack of its own, which can suspend itself.
pub struct cokern_coroutine(RefCell<Coroutine<Resumption, Value, Value>>);

/// The function of a coroutine. It gets the input of the first resume, and its result is the output
/// of the last.
pub type cokern_routine = Option<unsafe extern "C-unwind" fn(input: *mut c_void) -> *mut c_void>;

/// Makes a coroutine, which starts at its first resume. `options` may be NULL. No call on
/// coroutines needs a task.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cokern_coroutine_new(
    coroutine: Option<&mut *mut cokern_coroutine>,
    routine: cokern_routine,
    options: Option<&cokern_options>,
) -> c_int {
    status(|| {
        let (place, routine, start) =
            (required(coroutine)?, required(routine)?, Preserved::inherited());
        // SAFETY: the header's contract.
        let (settings, memory) = unsafe { Settings::read(options) }?;
        let body = move |yielder: &Yielder<_, _>, first: Resumption| {
            let input = first.value.unwrap_or(ptr::null_mut());
            // SAFETY: the resumer's task and the yielder outlive this run. The rest is the header's
            // contract.
            unsafe {
                Frame::new(first.task, Role::Coroutine(yielder)).run(&start, || routine(input))
            }
        };
        *place = inside(|| {
            memory.handle(|memory| {
                let builder = configured!(CoroutineBuilder::new(), settings, memory);
                Ok(cokern_coroutine(builder.build(body)?.into()))
            })
        })?;
        Ok(())
    })
}

fn resume(
    coroutine: &InUse<cokern_coroutine>,
    value: Option<Value>,
) -> Result<Resumed<Value, Value>> {
    coroutine.check_alone()?;
    // SAFETY: the task is ours, so it outlives this resume.
    let (task, mut coroutine) = (unsafe { Task::current() }, coroutine.0.borrow_mut());
    let input = Resumption { value, task: task.map_or(ptr::null(), ptr::from_ref) };
    Ok(switching(|| match task {
        Some(task) => task.cx.resume(&mut coroutine, input),
        None => coroutine.resume(input),
    })?)
}

/// Runs `coroutine` with `input` until it suspends or ends. Its blocking calls block the calling
/// task. Its value goes to `output`, and whether it has ended to `ended`; either may be NULL.
///
/// `-ESRCH`: it had ended. `-EBUSY`: it is running.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cokern_coroutine_resume(
    coroutine: *mut cokern_coroutine,
    input: *mut c_void,
    output: *mut *mut c_void,
    ended: *mut bool,
) -> c_int {
    // SAFETY: the header's contract.
    status(|| unsafe {
        let resumed = resume(&handle::open(coroutine)?, Some(input))?;
        let (Resumed::Yielded(value) | Resumed::Returned(value)) = resumed;
        report(output.as_mut(), value);
        report(ended.as_mut(), matches!(resumed, Resumed::Returned(_)));
        Ok(())
    })
}

/// Gives `output` to whoever resumed the calling coroutine. The input of the next resume goes to
/// `input`, which may be NULL.
///
/// `-ECANCELED`: the coroutine is being freed, and must return. `-EPERM`: the caller is not one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cokern_coroutine_suspend(
    output: *mut c_void,
    input: *mut *mut c_void,
) -> c_int {
    status(|| {
        // SAFETY: the frame is used only in this call.
        let frame = unsafe { Frame::current() }.ok_or(Errno(code::EPERM))?;
        let yielder = match frame.role() {
            Role::Coroutine(yielder) => yielder,
            Role::Ending => return Err(Errno(code::ECANCELED)),
            _ => return Err(Errno(code::EPERM)),
        };
        frame.swap_deadlines();
        // SAFETY: the yielder outlives the coroutine's frame.
        let Resumption { value, task } = switching(|| unsafe { &*yielder }.suspend(output));
        // SAFETY: the resumer's task lives until the next suspend.
        unsafe { frame.set_task(task) };
        frame.swap_deadlines();
        let Some(value) = value else {
            frame.mark_ending();
            return Err(Errno(code::ECANCELED));
        };
        // SAFETY: the header's contract.
        report(unsafe { input.as_mut() }, value);
        Ok(())
    })
}

/// Frees `coroutine`. A suspended one first runs to its end, with each suspend failing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cokern_coroutine_free(coroutine: *mut cokern_coroutine) -> c_int {
    status(|| {
        // SAFETY: the header's contract.
        let coroutine = unsafe { handle::open(coroutine) }?;
        coroutine.check_alone()?;
        if matches!(coroutine.0.borrow().state(), State::Suspended(_)) {
            resume(&coroutine, None)?;
        }
        inside(|| coroutine.free().map(drop))
    })
}

//! The backtrace of a parked task.

use std::backtrace::Backtrace;
use std::string::{String, ToString};

use cokern_asm::Parent;

use super::{Status, TaskPtr};
use crate::base::unwind;
use crate::stack::Role;

/// Reading debug information takes more stack than a task may have left.
const SCRATCH_BYTES: usize = 1 << 20;

impl TaskPtr {
    /// Unwinds from a scratch stack that passes for having been called by the task, which so never
    /// has to run. `None` unless the task is parked and there is such a stack.
    pub(super) fn backtrace(self) -> Option<String> {
        let scheduler = self.scheduler();
        let scratch =
            self.is(Status::PARKED).then(|| scheduler.stacks.take(Some(SCRATCH_BYTES)))?.ok()?;
        scratch.header().begin(Role::Coroutine, "backtrace").ok()?;
        let capture = || unwind::catch(|| Backtrace::force_capture().to_string());
        // The loop's frames have nothing to do with the task.
        let nothing = Parent::detached();
        // SAFETY: off a task's stack nothing can switch, so the task stays parked.
        let text = scratch.call(|flow| unsafe {
            scheduler
                .driver
                .redirect(nothing.context(), || flow.parent.redirect(&self.context, capture))
        });
        Some(without_capturing_frames(text.ok()?.ok()?))
    }
}

/// Cuts off all up to the scratch stack's bottom frame, if symbols show where that is.
fn without_capturing_frames(mut text: String) -> String {
    let is_location = |line: &&str| line.trim_start().starts_with("at ");
    let lines = text.split_inclusive('\n').skip_while(|line| !line.trim_end().ends_with("::root"));
    let kept: usize = lines.skip(1).skip_while(is_location).map(str::len).sum();
    if kept > 0 {
        text.drain(..text.len() - kept);
    }
    text
}

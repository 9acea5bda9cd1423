//! Marking a system call.

use crate::base::unwind::Defer;
use crate::inspect::State;
use crate::kernel::Cx;

impl Cx {
    /// Runs `f`, while listeners and dumps see the calling task as [`State::InSyscall`].
    #[inline]
    pub fn syscall<T>(&self, name: &'static str, f: impl FnOnce() -> T) -> T {
        let scheduler = self.scheduler();
        let announce = |call: Option<&'static str>| {
            // Found each time, since `f` may suspend a coroutine that another task then resumes.
            if let Some(task) = self.task_here() {
                scheduler.syscall.set(call.map(|name| (task.id, name)));
                let state = || call.map_or(State::Running, State::InSyscall);
                task.header.without_suspending(|| scheduler.announce(task, state));
            }
        };
        let caller = self.task_id();
        let outer = scheduler.syscall.get().filter(|(id, _)| Some(*id) == caller);
        let _leave = Defer(|| announce(outer.map(|(_, name)| name)));
        announce(Some(name));
        f()
    }
}

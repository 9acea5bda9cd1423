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
            if let Some(task) = scheduler.current.get() {
                scheduler.syscall.set(call.map(|name| (task.id, name)));
                scheduler.announce(task, || call.map_or(State::Running, State::InSyscall));
            }
        };
        let caller = scheduler.current.get().map(|task| task.id);
        let outer = scheduler.syscall.get().filter(|(id, _)| Some(*id) == caller);
        let _leave = Defer(|| announce(outer.map(|(_, name)| name)));
        announce(Some(name));
        f()
    }
}

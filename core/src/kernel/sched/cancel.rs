//! Cancelling a task, a scope, or all that a kernel has.

#![allow(unsafe_code)]

use super::Scheduler;
use crate::base::{Instant, unwind, usage};
use crate::kernel::block::{Group, TaskPtr};

fn wake(task: TaskPtr) {
    task.scheduler().make_ready(task);
}

impl TaskPtr {
    /// Cancels the task and all that it has in scopes. The caller has to alert the embedder.
    pub(crate) fn cancel_quietly(self) {
        self.cancel_tree(wake);
    }
}

impl Group {
    /// Cancels its members, present and future.
    pub(crate) fn cancel(&self) {
        self.cancel_tree(wake);
        // SAFETY: the borrow ends before the alert.
        let first = unsafe { self.members() }.next();
        first.inspect(|member| member.scheduler().alert_embedder());
    }
}

impl Scheduler {
    /// Refuses new tasks, and cancels the others. The embedder will give up on them at the deadline.
    pub(in crate::kernel) fn close(&self, _deadline: Instant) {
        usage::CLOSING.note();
        self.closing.set(true);
        #[cfg(feature = "std")]
        self.closes_by.set(_deadline);
        self.cancel_all_but(None);
        self.alert_embedder();
    }

    /// The caller has to alert the embedder.
    pub(in crate::kernel) fn cancel_all_but(&self, spared: Option<TaskPtr>) {
        self.tasks(|tasks| {
            // Scoped tasks too, since those of a suspended coroutine have no parent to reach them.
            let exposed = tasks.iter().filter(|task| !task.is_in_shielded_scope());
            let others = exposed.map(TaskPtr::from).filter(|&task| Some(task) != spared);
            others.for_each(TaskPtr::cancel_quietly);
        });
    }

    #[inline]
    pub(crate) fn is_closing(&self) -> bool {
        usage::CLOSING.possible() && self.closing.get()
    }

    #[cfg(feature = "std")]
    pub(in crate::kernel) fn closes_by(&self) -> Option<Instant> {
        self.is_closing().then(|| self.closes_by.get())
    }

    #[cfg(feature = "std")]
    pub(in crate::kernel) fn report_slow_shutdown(&self) {
        // With no timer pending, a virtual clock has jumped only because the shutdown set a limit.
        if self.next_timer() != Instant::NEVER || !self.has_virtual_clock {
            self.report(format_args!("a shutdown is still waiting for:\n{}", self.short_dump()));
        }
    }

    pub(in crate::kernel) fn has_shut_down(&self) -> bool {
        self.is_closing() && (self.live.get() == 0 || self.poller.get().is_none())
    }

    /// Runs `last_turns`, unless that has been done before. Tasks may switch meanwhile even if the
    /// embedder is panicking, since they would otherwise keep their sockets and locks for good.
    pub(in crate::kernel) fn give_up(&self, last_turns: impl FnOnce()) {
        usage::CLOSING.note();
        self.closing.set(true);
        self.embedder_waits.set(false);
        if !self.given_up.replace(true) {
            self.embedder_unwinds.set(unwind::panicking());
            // A poller or a listener may panic, even during another panic.
            unwind::discard(unwind::catch(last_turns));
            self.embedder_unwinds.set(false);
        }
    }

    /// Makes every task leave its wait, where it would go on taking locks and messages.
    pub(in crate::kernel) fn cancel_through_shields(&self) {
        self.tasks(|tasks| {
            for task in tasks.iter() {
                task.cancel_through_shield();
                self.make_ready(task.into());
            }
        });
    }

    /// Parts from the poller, which `drop_poller` drops if it can, and then from the hooks. Returns
    /// whether the scheduler may be dropped too.
    pub(in crate::kernel) fn detach(&self, drop_poller: impl FnOnce() -> bool) -> bool {
        self.embedder_waits.set(false);
        self.drain_inbox(true);
        #[cfg(feature = "libc")]
        self.stacks.cache.clear();
        self.poller.set(None);
        drop_poller() && {
            self.listener.replace(None);
            self.policy.replace(None);
            self.live.get() == 0
        }
    }
}

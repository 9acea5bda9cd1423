//! Whether a call is in one of the tables, and how to wake it.

use core::cell::OnceCell;
use core::marker::PhantomData;
use core::task::Waker;

use cokern_os::backend::Origin;

use crate::sys;

/// Not `Send`, since a call must leave a table on the thread where it entered.
#[derive(Debug, Default)]
pub(super) struct Registration(OnceCell<(Waker, Origin)>, PhantomData<*const ()>);

impl Registration {
    /// Records the task's waker. Returns true the first time, when the caller must add the call.
    #[inline]
    pub(super) fn begin(&self, waker: &Waker) -> bool {
        self.0.get().is_none() && self.0.set((waker.clone(), sys::origin())).is_ok()
    }

    /// Whether the call was added in this process. A `fork` empties the child's tables.
    #[inline]
    pub(super) fn is_in_table(&self) -> bool {
        self.0.get().is_some_and(|(_, origin)| origin.check().is_ok())
    }

    pub(super) fn wake(&self) {
        self.0.get().inspect(|(waker, _)| waker.wake_by_ref());
    }
}

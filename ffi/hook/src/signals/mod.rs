//! Signal handlers, which are wrapped for three reasons. A signal must interrupt a parked call, as it
//! would a thread's blocked one. Calls made by a handler must not park, since it may have interrupted
//! the task anywhere. And a jump out of it must not land on the stack of a task that is not running.

mod delivery;

mod actions;

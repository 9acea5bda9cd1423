//! Whether this process runs C code on its stacks.

use spin::Once;

/// Fixed by whoever asks or tells first, since a size of stack must keep one layout.
static IN_USE: Once<bool> = Once::new();

/// Says that stacks will run C code, which was built for a thread's stack and seldom has stack
/// probes. It has no effect once a kernel or a stack has been made.
///
/// On 64-bit targets every guard is then at least 1 MiB. And each new kernel looks again at the
/// process: for libraries that need executable stacks, and for a handler that has displaced ours.
#[doc(hidden)]
pub fn use_c_stacks() {
    IN_USE.call_once(|| true);
}

#[inline]
pub(in crate::stack) fn are_in_use() -> bool {
    *IN_USE.call_once(|| false)
}

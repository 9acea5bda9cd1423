//! The fiber interfaces of AddressSanitizer and ThreadSanitizer.
//!
//! They are linked weakly, so that one build works with and without a sanitizer's runtime.

#![allow(unsafe_code)]

use core::arch::global_asm;
use core::ffi::c_uint;
use core::ptr::null_mut;

/// The memory of a stack.
#[derive(Clone, Copy, Debug)]
pub(super) struct Bounds {
    pub(super) start: *mut u8,
    pub(super) size: usize,
}

pub(super) type Fiber = *mut ();

#[repr(C)]
pub(super) struct Asan {
    pub(super) start_switch: unsafe extern "C" fn(fake_stack: *mut *mut (), *mut u8, usize),
    finish_switch: unsafe extern "C" fn(fake_stack: *mut (), *mut *mut u8, *mut usize),
    pub(super) unpoison: unsafe extern "C" fn(*mut u8, usize),
}

impl Asan {
    /// Completes a switch, and returns the stack that it left.
    pub(super) unsafe fn finish(&self, fake_stack: *mut ()) -> Bounds {
        let mut left = Bounds { start: null_mut(), size: 0 };
        // SAFETY: the caller started a switch.
        unsafe { (self.finish_switch)(fake_stack, &mut left.start, &mut left.size) };
        left
    }

    /// Frees the fake stack of a finished fiber.
    ///
    /// The runtime can free only the current fiber's, so this reports a switch to the fiber and
    /// then a final one away from it. The fiber cannot do that itself, since its last frames still
    /// use the fake stack.
    pub(super) unsafe fn destroy(&self, fake_stack: *mut ()) {
        let (mut own, mut start, mut size) = (null_mut(), null_mut(), 0);
        // SAFETY: nothing uses `fake_stack` again, and the second switch undoes the first.
        unsafe {
            (self.start_switch)(&mut own, null_mut(), 0);
            (self.finish_switch)(fake_stack, &mut start, &mut size);
            (self.start_switch)(null_mut(), start, size);
            (self.finish_switch)(own, null_mut(), null_mut());
        }
    }
}

#[repr(C)]
pub(super) struct Tsan {
    pub(super) create: unsafe extern "C" fn(flags: c_uint) -> Fiber,
    pub(super) current: unsafe extern "C" fn() -> Fiber,
    pub(super) switch: unsafe extern "C" fn(Fiber, flags: c_uint),
    pub(super) destroy: unsafe extern "C" fn(Fiber),
}

/// Defines `fn $tool() -> Option<&$table>`. Stable Rust has weak symbols only in assembly.
macro_rules! weak_table {
    ($tool:ident: $table:ty, $feature:literal, $($symbol:literal),*) => {
        pub(super) fn $tool() -> Option<&'static $table> {
            // SAFETY: the table holds an address for each field, or only nulls.
            unsafe {
                let table = &raw const $tool::TABLE;
                let linked = cfg!(feature = $feature) && table.read() != 0;
                linked.then(|| &*table.cast())
            }
        }

        mod $tool {
            unsafe extern "C" {
                #[link_name = concat!("cokern_", $feature, "_", env!("CARGO_PKG_VERSION"))]
                pub(super) static TABLE: usize;
            }
        }

        global_asm!(
            ".pushsection .data.rel.ro.{table}, \"aw\"",
            ".balign 8",
            ".globl {table}",
            ".hidden {table}",
            "{table}:",
            $(concat!(".weak ", $symbol), concat!(".dc.a ", $symbol),)*
            ".popsection",
            table = sym $tool::TABLE,
        );
    };
}

weak_table!(
    asan: Asan,
    "asan",
    "__sanitizer_start_switch_fiber",
    "__sanitizer_finish_switch_fiber",
    "__asan_unpoison_memory_region"
);
weak_table!(
    tsan: Tsan,
    "tsan",
    "__tsan_create_fiber",
    "__tsan_get_current_fiber",
    "__tsan_switch_to_fiber",
    "__tsan_destroy_fiber"
);

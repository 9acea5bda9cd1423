//! Stacks that are committed as they grow, and exceptions.

use std::hint::black_box;
use std::time::Duration;
use std::{mem, ptr};

use cokern::{Cx, Kernel};
use cokern_mock::Mock;
use windows_sys::Win32::Foundation::STATUS_ACCESS_VIOLATION;
use windows_sys::Win32::System::Diagnostics::Debug::{
    AddVectoredExceptionHandler, EXCEPTION_POINTERS, SetUnhandledExceptionFilter,
};
use windows_sys::Win32::System::Memory::{
    MEM_COMMIT, MEMORY_BASIC_INFORMATION, PAGE_GUARD, PAGE_READWRITE, VirtualQuery,
};
use windows_sys::Win32::System::Threading::{
    GetCurrentProcess, GetCurrentThreadStackLimits, TerminateProcess,
};

use crate::overflow::{RUNAWAY, assert_aborts_with, fault_elsewhere, recurse, run_among_others};
use crate::support::{in_child, passes_in_child};
use crate::trimming::real_time_kernel;

/// The protection of the page at `address`, if that is committed.
fn protection(address: usize) -> Option<u32> {
    // SAFETY: all zeroes is a valid description, and any address may be asked about.
    unsafe {
        let mut region: MEMORY_BASIC_INFORMATION = mem::zeroed();
        assert_ne!(
            VirtualQuery(ptr::without_provenance(address), &mut region, size_of_val(&region)),
            0
        );
        (region.State == MEM_COMMIT).then_some(region.Protect)
    }
}

/// The usable bytes of the running stack. It checks that the TEB's limit is exact: if that is too low,
/// a large frame skips the guard pages; if too high, no exception can be raised below it.
#[track_caller]
fn committed_bytes() -> usize {
    /// Grows the stack by more than the checks take, so that it stays as it is during them.
    #[inline(never)]
    fn make_room() {
        black_box(&mut [1_u8; 6 << 10]);
    }
    make_room();
    let (mut bottom, mut base, limit): (_, _, usize);
    (bottom, base) = (0, 0);
    // SAFETY: the pointers are to locals, and the rest only reads the TEB.
    unsafe {
        GetCurrentThreadStackLimits(&mut bottom, &mut base);
        std::arch::asm!("mov {}, gs:[0x10]", out(reg) limit);
    }
    assert!((limit..base).step_by(4096).all(|page| protection(page) == Some(PAGE_READWRITE)));
    assert_eq!(protection(limit - 1), Some(PAGE_READWRITE | PAGE_GUARD));
    assert_eq!(protection(bottom), None);
    base - limit
}

#[inline(never)]
fn touch_100_kib() {
    black_box(&mut [1_u8; 100 << 10]);
}

fn run<T: 'static>(kernel: &mut Kernel<Mock>, body: impl FnOnce(&Cx) -> T + 'static) -> T {
    let task = kernel.spawn(body).unwrap();
    kernel.join(task).unwrap()
}

/// Ends the process once the other vectored handlers have seen an exception. Wine can hang when it looks
/// for a debugger on a thread that has overflowed.
pub(crate) fn exit_after_other_handlers() {
    unsafe extern "system" fn exit(exception: *mut EXCEPTION_POINTERS) -> i32 {
        // SAFETY: Windows passes valid records.
        unsafe {
            TerminateProcess(
                GetCurrentProcess(),
                (*(*exception).ExceptionRecord).ExceptionCode as u32,
            )
        }
    }
    // SAFETY: the handler has the right type.
    assert!(!unsafe { AddVectoredExceptionHandler(0, Some(exit)) }.is_null());
}

#[test]
fn a_stack_is_committed_as_it_grows_and_stays_so_until_it_has_lain_unused() {
    passes_in_child(|| {
        let mut kernel = Kernel::new(Mock::new());
        run(&mut kernel, |cx| {
            let fresh = || cx.spawn(|_| committed_bytes()).unwrap().join(cx).unwrap();
            assert!(fresh() < 20 << 10);
            let dig = |cx: &Cx| (touch_100_kib(), cx.yield_now(), committed_bytes()).2;
            assert!((100 << 10..120 << 10).contains(&cx.spawn(dig).unwrap().join(cx).unwrap()));
            assert!(fresh() > 100 << 10);
            cx.sleep(Duration::from_secs(1)).unwrap();
            assert!(fresh() < 20 << 10);
        });
    });
}

#[test]
fn a_stack_keeps_its_limit_on_its_way_through_the_pool() {
    passes_in_child(|| {
        let on_segment =
            |cx: &Cx, f: fn() -> usize| cx.maybe_grow(usize::MAX, 512 << 10, f).unwrap();
        run(&mut Kernel::new(Mock::new()), move |cx| {
            let deep = on_segment(cx, || (touch_100_kib(), committed_bytes()).1);
            assert_eq!(on_segment(cx, committed_bytes), deep);
        });
    });
}

#[test]
fn what_is_put_on_a_stack_from_outside_is_committed_first() {
    passes_in_child(|| {
        let (mut kernel, captured) = (Kernel::new(Mock::new()), [7_u8; 20_000]);
        let task = |size| kernel.task().stack_size(size);
        let tasks = [
            task(500 << 10).spawn(move |_| black_box(captured).len() + committed_bytes()).unwrap(),
            task(600 << 10).locals(50_000).spawn(|_| committed_bytes()).unwrap(),
            task(700 << 10).measure_stack().spawn(|_| committed_bytes()).unwrap(),
        ];
        let [closure, locals, painted] = tasks.map(|task| kernel.join(task).unwrap());
        assert!(closure < 200 << 10 && locals < 20 << 10 && painted > 699 << 10);
    });
}

#[test]
fn trimming_decommits_and_the_stack_grows_again() {
    passes_in_child(|| {
        let mut kernel = real_time_kernel();
        let task = kernel.spawn(|cx| {
            for _ in 0..2 {
                touch_100_kib();
                assert!(committed_bytes() > 100 << 10);
                let deep = cokern_asm::stack_pointer() - (90 << 10);
                cx.sleep(Duration::from_secs(60)).unwrap();
                assert!(committed_bytes() < 20 << 10 && protection(deep).is_none());
                std::panic::catch_unwind(|| std::panic::resume_unwind(Box::new(()))).unwrap_err();
            }
        });
        kernel.join(task.unwrap()).unwrap();
    });
}

#[test]
fn a_painted_stack_is_guarded() {
    let ending = in_child(|| {
        let mut kernel = Kernel::builder(Mock::new()).stack_size(64 << 10).build();
        kernel.task().name("runaway").measure_stack().spawn(|_| recurse(0)).unwrap().detach();
        kernel.run().unwrap();
    });
    assert_aborts_with(ending, RUNAWAY);
}

#[test]
fn a_fault_elsewhere_reaches_the_crash_reporter() {
    unsafe extern "system" fn report(exception: *const EXCEPTION_POINTERS) -> i32 {
        // SAFETY: Windows passes valid records.
        unsafe {
            let is_expected =
                (*(*exception).ExceptionRecord).ExceptionCode == STATUS_ACCESS_VIOLATION;
            TerminateProcess(GetCurrentProcess(), if is_expected { 42 } else { 1 })
        }
    }
    let ending = in_child(|| {
        // SAFETY: the filter has the right type.
        unsafe { SetUnhandledExceptionFilter(Some(report)) };
        run_among_others(fault_elsewhere);
    });
    assert_eq!((ending.code, ending.stderr.as_str()), (Some(42), ""));
}

#[test]
fn a_fault_elsewhere_ends_a_process_without_a_handler() {
    let ending = in_child(|| run_among_others(fault_elsewhere));
    assert_eq!(ending.code, Some(STATUS_ACCESS_VIOLATION));
    assert!(!ending.stderr.contains("overflow"));
}

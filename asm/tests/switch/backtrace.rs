//! Backtraces on a stack of junk end, and continue into the parent.

use std::backtrace::Backtrace;
use std::cell::RefCell;
use std::hint::black_box;

use crate::fiber::{Fiber, stack, with_fiber};

#[cfg(windows)]
type Landmark = fn(&dyn Fn());

/// Defines functions that stay in a backtrace while they call `f`.
macro_rules! landmarks {
    ($($name:ident),*) => {$(
        #[inline(never)]
        fn $name(f: &dyn Fn()) {
            black_box(f)();
            black_box(stringify!($name));
        }
    )*
        #[cfg(windows)]
        const LANDMARKS: &[(&str, Landmark)] = &[$((stringify!($name), $name)),*];
    };
}
landmarks!(landmark_inner, landmark_middle, landmark_first_resumer, landmark_last_resumer);

/// By address, since names need a PDB file, and Wine reads only parts of one.
#[cfg(windows)]
fn landmarks_in(trace: &Backtrace) -> Vec<String> {
    let landmark_at = |word: &str| {
        let address = u64::from_str_radix(word.strip_prefix("0x")?, 16).ok()?;
        let start = crate::windows::function_holding(address)?;
        let (name, _) = LANDMARKS.iter().find(|(_, landmark)| *landmark as usize == start)?;
        Some(name.strip_prefix("landmark_")?.to_owned())
    };
    let mut names = Vec::from_iter(format!("{trace:#}").split_whitespace().filter_map(landmark_at));
    // What was inlined repeats its caller's address.
    names.dedup();
    names
}

/// On Apple's systems, line tables give a function's name without its path.
#[cfg(not(windows))]
fn landmarks_in(trace: &Backtrace) -> Vec<String> {
    let text = trace.to_string();
    text.lines().filter_map(|line| Some(line.split_once("landmark_")?.1.to_owned())).collect()
}

/// Calls `f` two stacks deep, after the outer one has changed resumers.
fn nested(f: &dyn Fn()) {
    let outer = |fiber: &Fiber, _| {
        fiber.suspend(0);
        let inner = |_: &Fiber, _| landmark_inner(f);
        with_fiber(&mut stack(), inner, |fiber| landmark_middle(&|| _ = fiber.resume(0)));
    };
    with_fiber(&mut stack(), outer, |fiber| {
        landmark_first_resumer(&|| _ = fiber.resume(0));
        landmark_last_resumer(&|| _ = fiber.resume(0));
    });
}

#[test]
fn unwind_tables_lead_to_the_latest_resumer() {
    let trace = RefCell::new(Backtrace::disabled());
    nested(&|| _ = trace.replace(Backtrace::force_capture()));
    let all = ["inner", "middle", "last_resumer"];
    assert_eq!(
        landmarks_in(&trace.borrow()),
        if cfg!(switch = "ucontext") { &all[..1] } else { &all }
    );
}

#[cfg(not(switch = "ucontext"))]
#[test]
fn a_redirected_parent_shows_a_stopped_stack_down_to_its_detached_root() {
    let parked = |fiber: &Fiber, _| landmark_middle(&|| _ = fiber.suspend(0));
    with_fiber(&mut stack(), parked, |parked| {
        landmark_first_resumer(&|| _ = parked.resume(0));
        parked.parent.detach();
        let trace = RefCell::new(Backtrace::disabled());
        let capture = || landmark_inner(&|| _ = trace.replace(Backtrace::force_capture()));
        // SAFETY: `parked` stays stopped, and nothing switches meanwhile.
        let scratch = |own: &Fiber, _| unsafe { own.parent.redirect(&parked.context, capture) };
        with_fiber(&mut stack(), scratch, |fiber| landmark_last_resumer(&|| _ = fiber.resume(0)));
        assert_eq!(landmarks_in(&trace.borrow()), ["inner", "middle"]);
        parked.resume(0);
    });
}

/// Needs `-C force-frame-pointers=yes --cfg frame_pointers`.
#[cfg(frame_pointers)]
#[test]
fn frame_pointers_lead_through_the_parent_and_end_at_a_detached_root() {
    #[inline(never)]
    fn return_addresses() -> Vec<usize> {
        let mut record: *const [usize; 2];
        let mut addresses = Vec::new();
        // SAFETY: all code between here and the detached root keeps frame pointers.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            std::arch::asm!("mov {}, rbp", out(reg) record);
            #[cfg(target_arch = "x86")]
            std::arch::asm!("mov {}, ebp", out(reg) record);
            #[cfg(target_arch = "aarch64")]
            std::arch::asm!("mov {}, x29", out(reg) record);
            #[cfg(target_arch = "arm")]
            std::arch::asm!("mov {}, r11", out(reg) record);
            #[cfg(target_arch = "riscv64")]
            std::arch::asm!("mv {}, s0", out(reg) record);
            while !record.is_null() {
                let [next, address] = *record.sub(cfg!(target_arch = "riscv64").into());
                addresses.push(address);
                record = next as *const _;
            }
        }
        addresses
    }

    let addresses = RefCell::new(Vec::new());
    let body = |own: &Fiber, _| {
        let end = cokern_asm::Parent::detached();
        let walk = || nested(&|| _ = addresses.replace(return_addresses()));
        // SAFETY: nothing switches to this parent meanwhile.
        unsafe { own.parent.redirect(end.context(), walk) };
    };
    with_fiber(&mut stack(), body, |fiber| _ = fiber.resume(0));

    let addresses = addresses.into_inner();
    let depths = [landmark_inner, landmark_middle, landmark_last_resumer].map(|landmark| {
        let code = landmark as *const () as usize;
        addresses.iter().position(|address| (code + 1..code + 64).contains(address))
    });
    assert!(depths[0].is_some() && depths.is_sorted(), "{depths:?} in {addresses:x?}");
    assert_eq!(addresses.last(), Some(&0));
}

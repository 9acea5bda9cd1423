//! Running a test on every size of stack, from the least up to the first that is enough.
//!
//! An overflow stops the program, so its handler checks the memory below the guard, and starts the
//! program again with the next size.

use core::mem::MaybeUninit;
use core::slice;

use cokern::TaskStorage;
use cokern::stack::Stack;
use portable_atomic::{AtomicU8, AtomicU16, AtomicUsize, Ordering::Relaxed};

use crate::board;

/// The alignment of a stack's top, so no size is left out.
const STEP: usize = cokern_asm::STACK_ALIGN;
/// An alignment at which the guard has no bytes to spare.
const ALIGN: usize = if cfg!(board = "microbit") { 16 } else { 256 };
const SPARE: usize = if cfg!(target_arch = "riscv32") { 64 } else { 0 };
const PAINT: u8 = 0xc3;

/// The overflows so far. Start-up code leaves it alone, and QEMU's memory is zero at first.
#[unsafe(link_section = ".uninit.OVERFLOWS")]
static OVERFLOWS: AtomicU16 = AtomicU16::new(0);
/// The first letter of the name of the task whose stack is swept, or zero.
static SWEPT: AtomicU8 = AtomicU8::new(0);
/// The painted memory below that stack's guard: its start and its length.
static BELOW: (AtomicUsize, AtomicU16) = (AtomicUsize::new(0), AtomicU16::new(0));

/// Runs `test`, in which the task called `name` gets its stack from [`stack`].
#[inline(always)]
pub fn sweep(name: &str, test: impl FnOnce()) {
    SWEPT.store(name.as_bytes()[0], Relaxed);
    test();
    assert!(OVERFLOWS.load(Relaxed) > 0, "no size overflowed");
}

fn is_swept(name: &str) -> bool {
    name.as_bytes().first() == Some(&SWEPT.load(Relaxed))
}

/// The stack of the task called `name`: all of `storage`, or in a sweep, its upper part.
#[inline(never)]
pub fn stack<const BYTES: usize>(name: &str, storage: &'static TaskStorage<BYTES>) -> Stack {
    if !is_swept(name) {
        return storage.claim(&board::GUARD).unwrap();
    }
    let (base, length) =
        (core::ptr::from_ref(storage).cast_mut().cast::<u8>(), size_of_val(storage));
    // The control block, the guard, and the least that a task is given.
    let size = 96 + board::GUARD_BYTES + 288 + STEP * usize::from(OVERFLOWS.load(Relaxed));
    let start = ((base.addr() + length - size) & !(ALIGN - 1)) - SPARE;
    let below = start.checked_sub(base.addr()).expect("no size is enough").min(2048);
    // SAFETY: the storage is used only here, and is made of cells.
    let memory = unsafe {
        base.with_addr(start - below).write_bytes(PAINT, below);
        slice::from_raw_parts_mut(base.with_addr(start).cast::<MaybeUninit<u8>>(), size)
    };
    BELOW.0.store(base.with_addr(start - below).expose_provenance(), Relaxed);
    BELOW.1.store(below as u16, Relaxed);
    Stack::from_memory(memory, &board::GUARD).unwrap()
}

/// Call it when the tasks have ended, while the storage is still there. Outside a sweep it finds nothing.
pub fn assert_intact() {
    let start = core::ptr::with_exposed_provenance::<u8>(BELOW.0.load(Relaxed));
    // SAFETY: `stack` has painted these bytes. Only a volatile read sees what an overflow has written.
    let is_changed = |index| unsafe { start.add(index).read_volatile() } != PAINT;
    let changed = (0..BELOW.1.load(Relaxed).into()).filter(|index| is_changed(*index)).count();
    assert!(
        changed == 0,
        "{changed} bytes below the guard changed, at size {}",
        OVERFLOWS.load(Relaxed)
    );
}

/// Goes on to the next size, if this overflow is part of a sweep.
pub fn on_overflow(name: &str) {
    if !is_swept(name) {
        return;
    }
    // Small frames go on through a canary until the next switch, so there it is enough that the
    // overflow is reported. The network's task probes all that it needs first.
    if !cfg!(board = "microbit") || name == "network" {
        assert_intact();
    }
    OVERFLOWS.fetch_add(1, Relaxed);
    board::restart();
}

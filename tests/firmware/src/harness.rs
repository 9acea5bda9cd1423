//! Running a test, and the ways in which it may end.

use core::cell::Cell;
use core::fmt::Write;
use core::panic::PanicInfo;
use core::time::Duration;

use cokern::{Cx, Kernel, KernelStorage, TaskStorage};
use cokern_bare::Tickless;
use cokern_bare::guard::Overflow;
use critical_section::Mutex;
use semihosting::{println, process};

use crate::board;

pub type Test = (&'static str, fn());
pub type Poller = Tickless<board::Timer>;

pub const MICROSECOND: Duration = Duration::from_micros(1);
pub const MILLISECOND: Duration = Duration::from_millis(1);

/// The micro:bit has 16 KiB in all; the others must hold unoptimised frames.
pub const STACK: usize = if cfg!(board = "microbit") { 1792 } else { 32 * 1024 };

const SMALL: usize = if cfg!(optimised) { 1024 } else { 8192 };

/// A stack, above memory that an overflow may damage before a canary tells of it.
#[repr(C)]
// So that aligning a guard's region leaves no room to spare.
#[cfg_attr(not(board = "microbit"), repr(align(256)))]
pub struct Padded([u8; PADDING], pub TaskStorage<SMALL>);

/// On RISC-V, the guard's region begins 320 bytes into the storage.
const PADDING: usize = match () {
    () if cfg!(board = "microbit") => 512,
    () if cfg!(target_arch = "riscv32") => 2048 - 64,
    () => 2048,
};

pub static SPARE: Padded = Padded([0; _], TaskStorage::new());

/// Defines a module's tests, and `TESTS` to list them.
macro_rules! tests {
    ($($(#[cfg($only:meta)])? fn $name:ident() $body:block)*) => {
        pub const TESTS: &[crate::harness::Test] = &[
            $($(#[cfg($only)])? (concat!(module_path!(), "::", stringify!($name)), $name)),*
        ];
        $($(#[cfg($only)])? fn $name() $body)*
    };
}
pub(crate) use tests;

/// Runs `main` and all that it spawns, with five stacks.
pub fn run(main: fn(&Cx)) {
    run_on::<STACK, 5>(Poller::new(board::timer()), main);
}

/// Memory comes from the main stack, so that the tests of one image need not fit in RAM together.
#[inline(never)]
pub fn run_on<const BYTES: usize, const COUNT: usize>(poller: Poller, main: fn(&Cx)) {
    let stacks = [const { TaskStorage::<BYTES>::new() }; COUNT];
    // SAFETY: the kernel and its tasks end before this frame does.
    let mut kernel = builder(poller).stacks(unsafe { forever(&stacks) }).build_in(&KERNEL).unwrap();
    kernel.task().name("main").spawn(main).unwrap().detach();
    kernel.run().unwrap();
}

pub static KERNEL: KernelStorage<Poller> = KernelStorage::new();

pub fn builder(poller: Poller) -> cokern::kernel::KernelBuilder<Poller> {
    Kernel::builder(poller).guard(&board::GUARD)
}

/// # Safety
/// The result is not used once `value` is gone.
pub unsafe fn forever<T>(value: &T) -> &'static T {
    // SAFETY: as the caller promises.
    unsafe { &*core::ptr::from_ref(value) }
}

/// How a test ends if it passes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Return,
    /// A panic whose message has this in it.
    Panic(&'static str),
    /// An overflow of the stack with this name.
    Overflow(&'static str),
}

static EXPECTED: Mutex<Cell<Ending>> = Mutex::new(Cell::new(Ending::Return));

pub fn expect(ending: Ending) {
    critical_section::with(|cs| EXPECTED.borrow(cs).set(ending));
}

fn expected() -> Ending {
    critical_section::with(|cs| EXPECTED.borrow(cs).replace(Ending::Return))
}

pub fn returned() {
    assert_eq!(expected(), Ending::Return, "the test returned");
}

pub fn on_overflow(overflow: Overflow<'_>) -> ! {
    crate::sweep::on_overflow(overflow.name);
    let wanted = matches!(expected(), Ending::Overflow(name) if name == overflow.name);
    assert!(wanted && overflow.size >= 256, "{overflow}");
    if !cfg!(board = "microbit") && overflow.name != "jumper" {
        // SAFETY: these are references. Only a volatile read sees what an overflow has written.
        let intact = SPARE.0.iter().all(|byte| unsafe { core::ptr::read_volatile(byte) } == 0);
        assert!(intact, "memory below the storage is damaged");
    }
    process::exit(0)
}

#[panic_handler]
fn on_panic(panic: &PanicInfo) -> ! {
    if let Ending::Panic(part) = expected() {
        let mut message = heapless::String::<96>::new();
        // What does not fit is of no interest.
        let _ = write!(message, "{}", panic.message());
        if message.contains(part) {
            process::exit(0);
        }
    }
    println!("{panic}");
    process::exit(1)
}

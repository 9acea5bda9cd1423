//! Logs errors, a dump and an overflow with `defmt`, on the `mps2-an386`. Its output is the frames, in
//! hexadecimal. `.ci/checks/firmware` decodes them, and compares them with `logs.txt`.

#![no_std]
#![no_main]

use core::hint::black_box;
use core::time::Duration;

use cokern::{Cx, Error, Instant, Kernel, KernelStorage, Signal, TaskStorage};
use cokern_bare::guard::Mpu;
use cokern_bare::timer::SysTick;
use cokern_bare::{ParkingError, Queue, Tickless};
use cortex_m_rt::{ExceptionFrame, entry, exception};
use defmt::println;
use semihosting::process;

static KERNEL: KernelStorage<Tickless<SysTick>> = KernelStorage::new();
static STACKS: [TaskStorage<2048>; 3] = [const { TaskStorage::new() }; _];
// SAFETY: only `recurse` overflows, with small frames.
static GUARD: Mpu = unsafe {
    Mpu::new(|overflow| {
        println!("{}", overflow);
        process::exit(0)
    })
};

#[defmt::global_logger]
struct Logger;

// SAFETY: no interrupt logs, and the fault comes between two messages.
unsafe impl defmt::Logger for Logger {
    fn acquire() {}

    unsafe fn flush() {}

    unsafe fn release() {
        semihosting::println!();
    }

    unsafe fn write(bytes: &[u8]) {
        bytes.iter().for_each(|byte| semihosting::print!("{byte:02x} "));
    }
}

fn recurse(depth: u32) -> u32 {
    if black_box(true) { black_box(recurse(depth + 1)) } else { depth }
}

fn log(cx: &Cx) {
    static NEVER: Signal = Signal::new();
    println!("{}; {}; {}", Error::TimedOut, Error::Os(5), ParkingError::<u8>::Wait(Error::Full));
    let queue = Queue::<u8, 1>::new();
    println!("{}", [queue.try_push(1), queue.try_push(2)]);
    println!("{}", cx.time_limit(Duration::from_millis(1), || NEVER.wait(cx)));
    println!("{}, {}", Instant::from_nanos(1_500_000_000), Instant::NEVER);

    let sleeper = cx.task().name("sleeper").spawn(|cx| cx.sleep(Duration::from_secs(9))).unwrap();
    cx.task().measure_stack().spawn(|cx| sleeper.join(cx)).unwrap().detach();
    cx.yield_now().unwrap();
    println!("{}", cx.dump());
    println!("{}", cx.dump().limit(0));
    recurse(0);
}

#[entry]
fn main() -> ! {
    // SAFETY: nothing else uses SysTick.
    let poller = Tickless::new(unsafe { SysTick::new(25_000_000) });
    let mut kernel =
        Kernel::builder(poller).guard(&GUARD).stacks(&STACKS).build_in(&KERNEL).unwrap();
    let stuck = kernel.spawn(Cx::park).unwrap();
    println!("{}", kernel.run());
    stuck.cancel();
    println!("{}", kernel.join(stuck));
    kernel.task().name("main").spawn(log).unwrap().detach();
    panic!("there was no overflow: {:?}", kernel.run());
}

#[exception]
fn SysTick() {
    SysTick::on_interrupt();
}

#[exception]
unsafe fn HardFault(_: &ExceptionFrame) -> ! {
    GUARD.on_fault();
    panic!("a fault that is no overflow");
}

#[panic_handler]
fn on_panic(panic: &core::panic::PanicInfo) -> ! {
    semihosting::eprintln!("{panic}");
    process::exit(1)
}

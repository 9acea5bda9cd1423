//! The first micro:bit with `embassy-nrf`. Its nRF51 has no SysTick, so the clock is the RTC. One
//! task throws dice with the HAL's async random-number driver, and another blinks until it is done.
//!
//! It prints through semihosting, so it needs a debugger or QEMU. QEMU has no RTC, so there the
//! clock stands still.

#![no_std]
#![no_main]

use core::time::Duration;

use cokern::{Cx, Kernel, KernelStorage, Result, TaskStorage};
use cokern_bare::Tickless;
use cokern_bare::guard::Canary;
use cokern_bare::timer::EmbassyTimer;
use embassy_nrf::gpio::{Level, Output, OutputDrive};
use embassy_nrf::mode::Async;
use embassy_nrf::rng::{self, Rng};
use embassy_nrf::{bind_interrupts, peripherals};
use semihosting::{println, process};

bind_interrupts!(struct Interrupts {
    RNG => rng::InterruptHandler<peripherals::RNG>;
});

static KERNEL: KernelStorage<Tickless<EmbassyTimer>> = KernelStorage::new();
static STACKS: [TaskStorage<2048>; 2] = [const { TaskStorage::new() }; 2];
// SAFETY: the stacks are ample.
static GUARD: Canary = unsafe { Canary::new(|overflow| panic!("{overflow}")) };

fn throw_dice(cx: &Cx, mut rng: Rng<'_, Async>) -> Result<()> {
    let mut bytes = [0; 16];
    cx.block_on(rng.fill_bytes(&mut bytes))?;
    println!("dice: {:?}", bytes.map(|byte| byte % 6 + 1));
    Ok(())
}

fn blink(cx: &Cx, mut led: Output<'_>) -> Result<()> {
    loop {
        led.toggle();
        cx.sleep(Duration::from_millis(100))?;
    }
}

#[cortex_m_rt::entry]
fn main() -> ! {
    let chip = embassy_nrf::init(Default::default());
    let _column = Output::new(chip.P0_04, Level::Low, OutputDrive::Standard);
    let row = Output::new(chip.P0_13, Level::Low, OutputDrive::Standard);
    let rng = Rng::new(chip.RNG, Interrupts);

    let builder = Kernel::builder(Tickless::new(EmbassyTimer)).guard(&GUARD).stacks(&STACKS);
    let mut kernel = builder.build_in(&KERNEL).unwrap();
    kernel.spawn(move |cx| blink(cx, row)).unwrap().detach();
    let dice = kernel.spawn(move |cx| throw_dice(cx, rng)).unwrap();
    kernel.join(dice).unwrap().unwrap();
    process::exit(0)
}

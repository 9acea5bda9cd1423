//! An nRF52840 with `embassy-nrf`. One task reads an SHT4x through a blocking driver, on the HAL's
//! async I²C bus. The other blinks faster the warmer it is. The clock is the 32 kHz RTC.

#![no_std]
#![no_main]

use core::sync::atomic::{AtomicBool, Ordering};
use core::time::Duration;

use cokern::{Cx, Kernel, KernelStorage, Result, TaskStorage};
use cokern_bare::guard::Mpu;
use cokern_bare::timer::EmbassyTimer;
use cokern_bare::{Blocking, Delay, Tickless};
use cortex_m_rt::{ExceptionFrame, entry, exception};
use embassy_nrf::gpio::{Level, Output, OutputDrive};
use embassy_nrf::twim::{self, Twim};
use embassy_nrf::{bind_interrupts, peripherals};
use panic_halt as _;
use sht4x::{Precision, Sht4x};

bind_interrupts!(struct Interrupts {
    TWISPI0 => twim::InterruptHandler<peripherals::TWISPI0>;
});

static KERNEL: KernelStorage<Tickless<EmbassyTimer>> = KernelStorage::new();
static STACKS: [TaskStorage<2048>; 2] = [const { TaskStorage::new() }; 2];
// SAFETY: the stacks are ample, and the MPU is otherwise free.
static GUARD: Mpu = unsafe { Mpu::new(|overflow| panic!("{overflow}")) };

static IS_WARM: AtomicBool = AtomicBool::new(false);

fn measure(cx: &Cx, bus: Twim<'_>) -> Result<()> {
    let (mut sensor, mut delay) = (Sht4x::new(Blocking::new(cx, bus)), Delay::new(cx));
    loop {
        if let Ok(reading) = sensor.measure(Precision::High, &mut delay) {
            IS_WARM.store(reading.temperature_milli_celsius() > 25_000, Ordering::Relaxed);
        }
        cx.sleep(Duration::from_secs(1))?;
    }
}

fn blink(cx: &Cx, mut led: Output<'_>) -> Result<()> {
    loop {
        led.toggle();
        cx.sleep(Duration::from_millis(if IS_WARM.load(Ordering::Relaxed) { 100 } else { 500 }))?;
    }
}

#[entry]
fn main() -> ! {
    let chip = embassy_nrf::init(Default::default());
    let led = Output::new(chip.P0_13, Level::High, OutputDrive::Standard);
    // DMA cannot read flash, so the HAL copies constant commands here.
    let buffer = cortex_m::singleton!(: [u8; 16] = [0; 16]).unwrap();
    let bus =
        Twim::new(chip.TWISPI0, Interrupts, chip.P0_26, chip.P0_27, Default::default(), buffer);

    let builder = Kernel::builder(Tickless::new(EmbassyTimer)).guard(&GUARD).stacks(&STACKS);
    let mut kernel = builder.build_in(&KERNEL).unwrap();
    kernel.spawn(move |cx| measure(cx, bus)).unwrap().detach();
    kernel.spawn(move |cx| blink(cx, led)).unwrap().detach();
    panic!("the tasks have ended: {:?}", kernel.run());
}

#[exception]
unsafe fn HardFault(_: &ExceptionFrame) -> ! {
    GUARD.on_fault();
    panic!("a fault");
}

//! A Raspberry Pi Pico with `embassy-rp`. A task reads a DS3234 clock through a blocking driver, on
//! the HAL's SPI bus with DMA, and lights the LED in odd seconds. The kernel's clock is the HAL's.

#![no_std]
#![no_main]

use core::time::Duration;

use cokern::{Cx, Kernel, KernelStorage, Result, TaskStorage};
use cokern_bare::guard::Canary;
use cokern_bare::timer::EmbassyTimer;
use cokern_bare::{Blocking, Tickless};
use ds323x::{Ds323x, Rtcc};
use embassy_rp::gpio::{Level, Output};
use embassy_rp::peripherals::{DMA_CH0, DMA_CH1, SPI0};
use embassy_rp::spi::{self, Async, Phase, Spi};
use embassy_rp::{bind_interrupts, dma};
use embedded_hal_bus::spi::ExclusiveDevice;
use panic_halt as _;

bind_interrupts!(struct Interrupts {
    DMA_IRQ_0 => dma::InterruptHandler<DMA_CH0>, dma::InterruptHandler<DMA_CH1>;
});

static KERNEL: KernelStorage<Tickless<EmbassyTimer>> = KernelStorage::new();
static STACK: TaskStorage<3072> = TaskStorage::new();
// SAFETY: the stack is ample, and the second core is not started.
static GUARD: Canary = unsafe { Canary::new(|overflow| panic!("{overflow}")) };

fn show_seconds(
    cx: &Cx,
    bus: Spi<'_, SPI0, Async>,
    select: Output<'_>,
    mut led: Output<'_>,
) -> Result<()> {
    let Ok(device) = ExclusiveDevice::new(bus, select, embassy_time::Delay);
    let mut clock = Ds323x::new_ds3234(Blocking::new(cx, device));
    loop {
        led.set_level(clock.seconds().is_ok_and(|seconds| seconds % 2 == 1).into());
        cx.sleep(Duration::from_millis(100))?;
    }
}

#[cortex_m_rt::entry]
fn main() -> ! {
    let chip = embassy_rp::init(Default::default());
    let led = Output::new(chip.PIN_25, Level::Low);
    let select = Output::new(chip.PIN_17, Level::High);
    let mut config = spi::Config::default();
    config.phase = Phase::CaptureOnSecondTransition;
    let (clock, mosi, miso) = (chip.PIN_18, chip.PIN_19, chip.PIN_16);
    let bus =
        Spi::new(chip.SPI0, clock, mosi, miso, chip.DMA_CH0, chip.DMA_CH1, Interrupts, config);

    let builder = Kernel::builder(Tickless::new(EmbassyTimer)).guard(&GUARD);
    let mut kernel = builder.build_in(&KERNEL).unwrap();
    let task = kernel.task().storage(&STACK).spawn(move |cx| show_seconds(cx, bus, select, led));
    panic!("the task has ended: {:?}", kernel.join(task.unwrap()));
}

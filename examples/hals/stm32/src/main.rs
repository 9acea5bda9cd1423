//! An STM32F411 with `embassy-stm32`. One task echoes the HAL's async serial port through the
//! blocking `embedded-io` traits, and another blinks. The clock is the HAL's time driver.

#![no_std]
#![no_main]

use core::time::Duration;

use cokern::{Cx, Kernel, KernelStorage, TaskStorage};
use cokern_bare::guard::Mpu;
use cokern_bare::timer::EmbassyTimer;
use cokern_bare::{Blocking, Tickless};
use cortex_m_rt::{ExceptionFrame, entry, exception};
use embassy_stm32::gpio::{Level, Output, Speed};
use embassy_stm32::usart::{self, BufferedUart};
use embassy_stm32::{bind_interrupts, peripherals};
use embedded_io::{Read, Write};
use panic_halt as _;

bind_interrupts!(struct Interrupts {
    USART1 => usart::BufferedInterruptHandler<peripherals::USART1>;
});

static KERNEL: KernelStorage<Tickless<EmbassyTimer>> = KernelStorage::new();
static STACKS: [TaskStorage<2048>; 2] = [const { TaskStorage::new() }; 2];
// SAFETY: the stacks are ample, and the MPU is otherwise free.
static GUARD: Mpu = unsafe { Mpu::new(|overflow| panic!("{overflow}")) };

/// It knows nothing of cokern.
fn echo<P: Read + Write>(mut port: P) -> Result<(), P::Error> {
    let mut bytes = [0; 16];
    loop {
        let count = port.read(&mut bytes)?;
        port.write_all(&bytes[..count])?;
    }
}

fn blink(cx: &Cx, mut led: Output<'_>) -> cokern::Result<()> {
    loop {
        led.toggle();
        cx.sleep(Duration::from_millis(500))?;
    }
}

#[entry]
fn main() -> ! {
    let chip = embassy_stm32::init(Default::default());
    let led = Output::new(chip.PC13, Level::High, Speed::Low);
    let [sent, received] = cortex_m::singleton!(: [[u8; 64]; 2] = [[0; 64]; 2]).unwrap();
    let (rx, tx, config) = (chip.PA10, chip.PA9, usart::Config::default());
    let port = BufferedUart::new(chip.USART1, rx, tx, sent, received, Interrupts, config).unwrap();

    let builder = Kernel::builder(Tickless::new(EmbassyTimer)).guard(&GUARD).stacks(&STACKS);
    let mut kernel = builder.build_in(&KERNEL).unwrap();
    kernel.spawn(move |cx| blink(cx, led)).unwrap().detach();
    let echo = kernel.spawn(move |cx| echo(Blocking::new(cx, port))).unwrap();
    panic!("the echo has ended: {:?}", kernel.join(echo));
}

#[exception]
unsafe fn HardFault(_: &ExceptionFrame) -> ! {
    GUARD.on_fault();
    panic!("a fault");
}

//! An ESP32-C3 with `esp-hal`. One task waits for a button through the HAL's async driver, and
//! another blinks while that has turned it on. The clock is the time driver of `esp-rtos`.

#![no_std]
#![no_main]

use core::sync::atomic::{AtomicBool, Ordering};
use core::time::Duration;

use cokern::{Cx, Kernel, KernelStorage, Result, TaskStorage};
use cokern_bare::Tickless;
use cokern_bare::guard::Canary;
use cokern_bare::timer::EmbassyTimer;
use esp_hal::gpio::{Input, InputConfig, Level, Output, OutputConfig, Pull};
use esp_hal::timer::timg::TimerGroup;
use panic_halt as _;

esp_bootloader_esp_idf::esp_app_desc!();

static KERNEL: KernelStorage<Tickless<EmbassyTimer>> = KernelStorage::new();
// On RISC-V, each stack also has to hold the interrupt handlers.
static STACKS: [TaskStorage<4096>; 2] = [const { TaskStorage::new() }; 2];
// SAFETY: the stacks are ample.
static GUARD: Canary = unsafe { Canary::new(|overflow| panic!("{overflow}")) };

static IS_ON: AtomicBool = AtomicBool::new(true);

fn watch_button(cx: &Cx, mut button: Input<'_>) -> Result<()> {
    loop {
        cx.block_on(button.wait_for_falling_edge())?;
        IS_ON.store(!IS_ON.load(Ordering::Relaxed), Ordering::Relaxed);
        // Until the contact has stopped bouncing.
        cx.sleep(Duration::from_millis(50))?;
    }
}

fn blink(cx: &Cx, mut led: Output<'_>) -> Result<()> {
    loop {
        led.set_level((IS_ON.load(Ordering::Relaxed) && led.is_set_low()).into());
        cx.sleep(Duration::from_millis(500))?;
    }
}

#[esp_hal::main]
fn main() -> ! {
    let chip = esp_hal::init(esp_hal::Config::default());
    esp_rtos::start(TimerGroup::new(chip.TIMG0).timer0, chip.FROM_CPU_INTR0);
    let led = Output::new(chip.GPIO7, Level::Low, OutputConfig::default());
    let button = Input::new(chip.GPIO9, InputConfig::default().with_pull(Pull::Up));

    let builder = Kernel::builder(Tickless::new(EmbassyTimer)).guard(&GUARD).stacks(&STACKS);
    let mut kernel = builder.build_in(&KERNEL).unwrap();
    kernel.spawn(move |cx| watch_button(cx, button)).unwrap().detach();
    kernel.spawn(move |cx| blink(cx, led)).unwrap().detach();
    panic!("the tasks have ended: {:?}", kernel.run());
}

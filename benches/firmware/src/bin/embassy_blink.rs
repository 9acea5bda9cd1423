//! `cokern_blink`, on embassy-executor.

#![no_std]
#![no_main]

use cokern_firmware_figures::{HERTZ, embassy_clock, fail, show};
use embassy_executor::Spawner;
use embassy_sync::blocking_mutex::raw::CriticalSectionRawMutex;
use embassy_sync::signal::Signal;
use embassy_time::Timer;

static TICK: Signal<CriticalSectionRawMutex, ()> = Signal::new();

#[embassy_executor::task]
async fn ticker() {
    loop {
        Timer::after_ticks((HERTZ / 100).into()).await;
        TICK.signal(());
    }
}

#[embassy_executor::main]
async fn blinker(spawner: Spawner) {
    embassy_clock::start();
    spawner.spawn(ticker().unwrap_or_else(|_| fail()));
    for count in 1.. {
        TICK.wait().await;
        show(count);
    }
}

#[cortex_m_rt::exception]
fn SysTick() {
    embassy_clock::on_interrupt();
}

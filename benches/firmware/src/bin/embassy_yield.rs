//! `cokern_yield`, on embassy-executor.

#![no_std]
#![no_main]

use cokern_firmware_figures::{YIELDS, fail, report_yields, start_counting};
use embassy_executor::Spawner;

#[embassy_executor::task(pool_size = 2)]
async fn yielder() {
    start_counting();
    for _ in 0..YIELDS {
        embassy_futures::yield_now().await;
    }
    report_yields();
}

#[embassy_executor::main]
async fn main(spawner: Spawner) {
    for _ in 0..2 {
        spawner.spawn(yielder().unwrap_or_else(|_| fail()));
    }
}

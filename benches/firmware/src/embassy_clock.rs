//! An embassy time driver on the same SysTick code that cokern's programs use. Its ticks are the
//! hardware's, so it pays for no conversion.

use core::cell::RefCell;
use core::task::Waker;

use cokern_bare::timer::{SysTick, Timer};
use critical_section::{CriticalSection, Mutex};
use embassy_time_driver::{Driver, time_driver_impl};
use embassy_time_queue_utils::Queue;

struct Clock(Mutex<RefCell<(Option<SysTick>, Queue)>>);

time_driver_impl!(static CLOCK: Clock = Clock(Mutex::new(RefCell::new((None, Queue::new())))));

pub fn start() {
    // SAFETY: nothing else uses SysTick.
    let timer = unsafe { SysTick::new(crate::HERTZ) };
    critical_section::with(|cs| CLOCK.0.borrow_ref_mut(cs).0 = Some(timer));
}

pub fn on_interrupt() {
    critical_section::with(wake_and_rearm);
}

fn wake_and_rearm(cs: CriticalSection<'_>) {
    if let (Some(timer), queue) = &mut *CLOCK.0.borrow_ref_mut(cs) {
        timer.set_alarm(queue.next_expiration(timer.ticks()));
    }
}

impl Driver for Clock {
    fn now(&self) -> u64 {
        critical_section::with(|cs| self.0.borrow_ref(cs).0.as_ref().map_or(0, Timer::ticks))
    }

    fn schedule_wake(&self, at: u64, waker: &Waker) {
        critical_section::with(|cs| {
            if self.0.borrow_ref_mut(cs).1.schedule_wake(at, waker) {
                wake_and_rearm(cs);
            }
        });
    }
}

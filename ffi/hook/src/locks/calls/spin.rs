//! Spin locks. An unlock is a plain store, which we leave as cheap as it is, so their waiters poll.

#![allow(unsafe_code)]

use core::ffi::c_int;

use libc::pthread_spinlock_t;

use crate::interpose::{interpose, is_hooked, only_if, real, waiting_task};
use crate::locks::waiting::{self, Lock};

interpose! {
    fn pthread_spin_lock(lock: *mut pthread_spinlock_t) -> c_int = |_| {
        let mut attempt = || real!(pthread_spin_trylock(lock: *mut pthread_spinlock_t) -> c_int);
        only_if(is_hooked())?;
        Some(match attempt() {
            libc::EBUSY => Lock { is_polled: true, ..Lock::new("pthread_spin_lock", lock.addr()) }.acquire(waiting_task()?, &mut attempt),
            result => result,
        })
    };
    fn pthread_spin_trylock(lock: *mut pthread_spinlock_t) -> c_int = |real| Some(waiting::yield_if_busy(real()));
}

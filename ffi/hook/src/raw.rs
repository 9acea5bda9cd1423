//! `syscall`. A futex parks there. Of the other calls we only follow the effects, as for libc's own.

#![allow(unsafe_code)]

use core::ffi::{c_int, c_long, c_uint, c_void};

use cokern_ffi::io::fork::without_handlers;
use libc::socklen_t;

use crate::closes::{close_between, close_one, replace};
use crate::descriptors::{add_to_set, changing, note_option};
use crate::interpose::{interpose, real};
use crate::locks::futex;
use crate::owned::mask;
use crate::time::Timespec;

// Where a target lacks one of these calls, a negative number stands in, which matches no call.
#[cfg(any(target_arch = "x86_64", target_arch = "x86", target_arch = "arm"))]
const SYS_DUP2: c_long = libc::SYS_dup2;
#[cfg(not(any(target_arch = "x86_64", target_arch = "x86", target_arch = "arm")))]
const SYS_DUP2: c_long = -1;
#[cfg(any(target_arch = "x86_64", target_arch = "x86", target_arch = "arm"))]
const SYS_FORK: c_long = libc::SYS_fork;
#[cfg(not(any(target_arch = "x86_64", target_arch = "x86", target_arch = "arm")))]
const SYS_FORK: c_long = -3;
#[cfg(target_pointer_width = "32")]
const SYS_FCNTL64: c_long = libc::SYS_fcntl64;
#[cfg(target_pointer_width = "64")]
const SYS_FCNTL64: c_long = -2;

/// It has this number on every 32-bit target.
#[cfg(target_pointer_width = "32")]
const SYS_FUTEX_TIME64: c_long = 422;

interpose! {
    // Like glibc's, this reads six arguments however many were passed.
    fn syscall(number: c_long, a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> c_long = |real| {
        let with_third = |c| real!(syscall(number: c_long, a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> c_long);
        match number {
            libc::SYS_futex => futex::<Timespec>([a, b, c, d, e, f], with_third),
            #[cfg(target_pointer_width = "32")]
            SYS_FUTEX_TIME64 => futex::<crate::time::wide::Timespec>([a, b, c, d, e, f], with_third),
            libc::SYS_rt_sigprocmask => {
                mask::mark_stale();
                None
            }
            SYS_FORK | libc::SYS_clone | libc::SYS_clone3 => Some(without_handlers(real, |&child| child != 0)),
            libc::SYS_close => close_one(a as c_int, || real() as c_int).map(|result| result as _),
            libc::SYS_close_range => close_between(a as c_uint, b as c_uint, c as c_int).map(|result| result as _),
            SYS_DUP2 | libc::SYS_dup3 => replace(a as c_int, b as c_int, || real() as c_int).map(|result| result as _),
            libc::SYS_epoll_ctl => add_to_set(b as c_int, || real() as c_int).map(|result| result as _),
            libc::SYS_fcntl | SYS_FCNTL64 => changing(b as c_int == libc::F_SETFL, real),
            libc::SYS_ioctl => changing(b as u32 as libc::Ioctl == libc::FIONBIO, real),
            libc::SYS_setsockopt => {
                let result = real();
                note_option(result == 0, b as c_int, c as c_int, d as *const c_void, e as socklen_t);
                Some(result)
            }
            _ => None,
        }
    };
}

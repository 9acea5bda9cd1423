//! What a terminal's modes mean for a read or a write.

#![allow(unsafe_code)]

use core::ffi::c_int;
use core::mem::MaybeUninit;

use crate::io::call::Direction;

#[derive(Clone, Copy)]
pub(super) struct Terminal {
    /// `None` for the master of a pseudo-terminal. It reports the slave's modes, which do not govern
    /// its own calls.
    mode: Option<libc::termios>,
}

impl Terminal {
    pub(super) fn of(fd: c_int) -> Option<Self> {
        let (mut mode, mut number) = (MaybeUninit::zeroed(), 0_u32);
        // SAFETY: a mode's fields are numbers, and the request writes one `unsigned`.
        unsafe {
            let mode = (libc::tcgetattr(fd, mode.as_mut_ptr()) == 0).then(|| mode.assume_init())?;
            let is_master = libc::ioctl(fd, libc::TIOCGPTN, &mut number) == 0;
            Some(Self { mode: (!is_master).then_some(mode) })
        }
    }

    /// Whether a read returns just when `poll` says so. Otherwise `VMIN` and `VTIME` decide.
    pub(super) fn reads_when_ready(self) -> bool {
        self.mode.is_none_or(|mode| mode.c_lflag & libc::ICANON != 0 || mode.c_cc[libc::VMIN] == 1)
    }

    /// Whether job control stops or refuses the call, because the process is in the background.
    pub(super) fn is_barred(self, fd: c_int, direction: Direction) -> bool {
        let applies =
            |mode: libc::termios| direction == Direction::In || mode.c_lflag & libc::TOSTOP != 0;
        // SAFETY: these take no pointer.
        self.mode.is_some_and(applies)
            && unsafe { ![-1, 0, libc::getpgrp()].contains(&libc::tcgetpgrp(fd)) }
    }
}

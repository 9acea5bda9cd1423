//! Descriptors that `AsFd` has lent out.
//!
//! `close` takes `&self`, so it can come during such a borrow. The number must then stay taken, or the
//! borrower would reach whichever file got it next. So the file under it is swapped for a useless one.

#![allow(unsafe_code)]

use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::rc::Rc;

use cokern::Result;
use rustix::fs::{self, Mode, OFlags};
use rustix::io::{DupFlags, dup3};
use rustix::net::{Shutdown, shutdown};

use super::os;

/// A slot's descriptor.
#[derive(Debug)]
pub(super) enum SlotFd {
    Own(OwnedFd),
    Lent(Rc<OwnedFd>),
}

impl SlotFd {
    pub(super) fn into_shared(self) -> Rc<OwnedFd> {
        match self {
            Self::Own(fd) => Rc::new(fd),
            Self::Lent(fd) => fd,
        }
    }

    /// Takes the file away from any borrower.
    #[inline]
    pub(super) fn into_owned(self) -> Result<OwnedFd> {
        match self {
            Self::Own(fd) => Ok(fd),
            Self::Lent(fd) => Rc::try_unwrap(fd).or_else(|lent| {
                // With no descriptor to spare, at least end the connection.
                swap_out(&lent).inspect_err(|_| _ = shutdown(&lent, Shutdown::Both))
            }),
        }
    }
}

impl AsFd for SlotFd {
    #[inline(always)]
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Own(fd) => fd.as_fd(),
            Self::Lent(fd) => fd.as_fd(),
        }
    }
}

/// A descriptor on which reads, writes and socket calls fail with `EBADF`, as on a closed one.
pub(super) fn placeholder() -> Result<OwnedFd> {
    fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).map_err(os)
}

/// Puts a placeholder under the number of `lent`, and returns the file that was there.
#[cold]
fn swap_out(lent: &OwnedFd) -> Result<OwnedFd> {
    let file = lent.try_clone()?;
    // SAFETY: the number is ours, and is not closed here: `dup3` replaces its file in one step.
    let mut number = ManuallyDrop::new(unsafe { OwnedFd::from_raw_fd(lent.as_raw_fd()) });
    dup3(placeholder()?, &mut number, DupFlags::CLOEXEC).map_err(os)?;
    Ok(file)
}

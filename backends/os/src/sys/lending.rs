//! Descriptors that `AsFd` has lent out.
//!
//! `close` takes `&self`, so it can come during such a borrow. The number must then stay taken, or the
//! borrower would reach whichever file got it next. So the file under it is swapped for a useless one.

#[cfg(unix)]
use std::rc::Rc;

use cokern::Result;
use rustix::fd::{BorrowedFd, OwnedFd};

/// A slot's descriptor.
#[derive(Debug)]
pub(crate) enum SlotFd {
    Own(OwnedFd),
    #[cfg(unix)]
    Lent(Rc<OwnedFd>),
}

impl SlotFd {
    /// Gives a share in the descriptor that `place` holds, if any.
    #[cfg(unix)]
    pub(crate) fn lend(place: &mut Option<Self>) -> Option<Rc<OwnedFd>> {
        let shared = match place.take()? {
            Self::Own(fd) => Rc::new(fd),
            Self::Lent(fd) => fd,
        };
        *place = Some(Self::Lent(Rc::clone(&shared)));
        Some(shared)
    }

    /// Takes the file away from any borrower.
    #[inline]
    pub(crate) fn into_owned(self) -> Result<OwnedFd> {
        match self {
            Self::Own(fd) => Ok(fd),
            #[cfg(unix)]
            Self::Lent(fd) => Rc::try_unwrap(fd).or_else(|lent| {
                // With no descriptor to spare, at least end the connection.
                let end = |_: &_| _ = rustix::net::shutdown(&lent, rustix::net::Shutdown::Both);
                swap_out(&lent).inspect_err(end)
            }),
        }
    }

    #[inline(always)]
    pub(crate) fn as_fd(&self) -> BorrowedFd<'_> {
        rustix::fd::AsFd::as_fd(match self {
            Self::Own(fd) => fd,
            #[cfg(unix)]
            Self::Lent(fd) => &**fd,
        })
    }
}

/// A descriptor on which reads, writes and socket calls fail. On Linux that is with `EBADF`, as on a
/// closed one.
#[cfg(unix)]
pub(crate) fn placeholder() -> Result<OwnedFd> {
    use rustix::fs::{Mode, OFlags, open};
    let access = cfg_select! {
        linux_calls => OFlags::PATH,
        _ => OFlags::RDONLY,
    };
    open("/", access | OFlags::CLOEXEC, Mode::empty()).map_err(super::os)
}

/// Puts a placeholder under the number of `lent`, and returns the file that was there.
#[cfg(unix)]
#[cold]
#[allow(unsafe_code)]
fn swap_out(lent: &OwnedFd) -> Result<OwnedFd> {
    use std::os::fd::{AsRawFd, FromRawFd};

    use rustix::io;
    let (file, placeholder) = (lent.try_clone()?, placeholder()?);
    // SAFETY: the number is ours, and is not closed here: its file is replaced in one step.
    let mut number = std::mem::ManuallyDrop::new(unsafe { OwnedFd::from_raw_fd(lent.as_raw_fd()) });
    let swapped = cfg_select! {
        linux_calls => io::dup3(placeholder, &mut number, io::DupFlags::CLOEXEC),
        _ => io::dup2(placeholder, &mut number).and(io::fcntl_setfd(lent, io::FdFlags::CLOEXEC)),
    };
    swapped.map(|()| file).map_err(super::os)
}

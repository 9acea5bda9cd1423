//! Socket and file calls as operations on the ring.

#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::{ptr, slice};

use cokern::kernel::{Seat, Wait, Watcher};
use cokern::net::Direction::{self, Read, Write};
use cokern::poller::{Interest, Source};
use cokern::{Cx, Error, Result};
use cokern_linux::driver::{Accepted, Completion, FileOperation, SOCKET_FLAGS, Slot};
use io_uring::types::{CancelBuilder, Fd, FsyncFlags};
use io_uring::{opcode, squeue};
use rustix::net::SocketAddrAny;
use rustix::net::addr::{SocketAddrLen, SocketAddrStorage};

use crate::key::Key;
use crate::ring::Ring;

/// `IORING_RECVSEND_POLL_FIRST`: skips an attempt that is known to be in vain.
const POLL_FIRST: u16 = 1;

/// As much of a buffer as one operation can report.
fn length(buffer: &[u8]) -> u32 {
    buffer.len().min(i32::MAX as usize) as u32
}

impl Ring {
    /// # Safety
    /// What the entries point to is valid for their use during this call.
    #[inline(always)]
    unsafe fn transfer(
        &self,
        cx: &Cx,
        slot: &Slot,
        direction: Direction,
        wait: &Wait<'_>,
        mut entry: impl FnMut(Fd) -> squeue::Entry,
    ) -> Result<u32> {
        loop {
            let waiter = &slot.side(direction).waiter;
            // SAFETY: as the caller promises.
            match unsafe { self.perform(cx, entry(Fd(slot.raw_fd()?)), waiter, wait) } {
                Err(Error::WouldBlock) => self.wait(cx, slot, direction, wait)?,
                outcome => return outcome,
            }
        }
    }
}

impl Completion for Ring {
    #[inline(never)]
    fn wait(&self, cx: &Cx, slot: &Slot, direction: Direction, wait: &Wait<'_>) -> Result<()> {
        let interest = if direction == Read { Interest::READABLE } else { Interest::WRITABLE };
        let mut watcher = Watcher::new(Source(slot.raw_fd()? as u64), interest);
        slot.registered.set(true);
        cx.park_on(wait, slice::from_mut(&mut watcher))?;
        slot.side(direction).ready.set(true);
        Ok(())
    }

    fn release(&self, slot: &Slot, fd: BorrowedFd<'_>) {
        let busy = [Read, Write].iter().any(|&direction| !slot.side(direction).waiter.is_empty());
        if busy {
            let cancel = opcode::AsyncCancel2::new(CancelBuilder::fd(Fd(fd.as_raw_fd())).all());
            // SAFETY: it points to nothing. If it fails, the tasks cancel for themselves.
            let _ = unsafe { self.push(cancel.build(), Key::Ignored) };
        }
        // Queued entries name the descriptor by its number, which is about to be given out again,
        // and running ones keep the socket open.
        if busy || slot.registered.get() {
            let _ = self.catch_up();
        }
    }

    fn recv(&self, cx: &Cx, slot: &Slot, buffer: &mut [u8], wait: &Wait<'_>) -> Result<usize> {
        let ready = &slot.side(Read).ready;
        let (length, start) = (length(buffer), buffer.as_mut_ptr());
        let flags = if ready.get() { 0 } else { POLL_FIRST };
        let entry = |fd| opcode::Recv::new(fd, start, length).ioprio(flags).build();
        // SAFETY: the buffer is borrowed mutably.
        let count = unsafe { self.transfer(cx, slot, Read, wait, entry) }?;
        ready.set(count == length);
        Ok(count as usize)
    }

    fn send(&self, cx: &Cx, slot: &Slot, data: &[u8], wait: &Wait<'_>) -> Result<usize> {
        let entry = |fd| {
            opcode::Send::new(fd, data.as_ptr(), length(data)).flags(libc::MSG_NOSIGNAL).build()
        };
        // SAFETY: the data is borrowed.
        Ok(unsafe { self.transfer(cx, slot, Write, wait, entry) }? as usize)
    }

    fn accept(&self, cx: &Cx, slot: &Slot, wait: &Wait<'_>) -> Result<Accepted> {
        let (mut peer, mut size) =
            (SocketAddrStorage::zeroed(), size_of::<SocketAddrStorage>() as SocketAddrLen);
        let (peer_at, size_at) = (ptr::from_mut(&mut peer).cast(), ptr::from_mut(&mut size).cast());
        let flags = SOCKET_FLAGS.bits() as i32;
        let entry = |fd| opcode::Accept::new(fd, peer_at, size_at).flags(flags).build();
        // SAFETY: both outlive the call. Its result is a new descriptor, and an address of that size.
        unsafe {
            let fd = OwnedFd::from_raw_fd(self.transfer(cx, slot, Read, wait, entry)? as i32);
            Ok((fd, (size > 0).then(|| SocketAddrAny::read(&peer, size))))
        }
    }

    fn on_file(
        &self,
        cx: &Cx,
        fd: BorrowedFd<'_>,
        operation: &mut FileOperation<'_>,
        wait: &Wait<'_>,
    ) -> Result<usize> {
        let entry = file_entry(Fd(fd.as_raw_fd()), operation)?;
        // SAFETY: the operation, and so its buffer, is borrowed mutably.
        Ok(unsafe { self.perform(cx, entry, &Seat::default(), wait) }? as usize)
    }
}

fn file_entry(fd: Fd, operation: &mut FileOperation<'_>) -> Result<squeue::Entry> {
    // To the ring, -1 is the file's position, which no offset may be mistaken for.
    let at = |offset: Option<u64>| match offset {
        Some(offset) if offset > i64::MAX as u64 => Err(Error::InvalidInput),
        _ => Ok(offset.unwrap_or(u64::MAX)),
    };
    Ok(match operation {
        FileOperation::Read { buffer, offset } => {
            let length = length(buffer);
            opcode::Read::new(fd, buffer.as_mut_ptr(), length).offset(at(*offset)?).build()
        }
        FileOperation::Write { buffer, offset } => {
            opcode::Write::new(fd, buffer.as_ptr(), length(buffer)).offset(at(*offset)?).build()
        }
        FileOperation::Sync { data_only: true } => {
            opcode::Fsync::new(fd).flags(FsyncFlags::DATASYNC).build()
        }
        FileOperation::Sync { data_only: false } => opcode::Fsync::new(fd).build(),
    })
}

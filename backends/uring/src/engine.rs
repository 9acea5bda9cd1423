//! Socket and file calls as operations on the ring.

#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, BorrowedFd};

use cokern::kernel::{SingleWaiter, Wait};
use cokern::net::Direction::{self, Read, Write};
use cokern::{Cx, Error, Result};
use cokern_os::backend::FileOperation;
use cokern_os::driver::{Attempt, Completion, Slot};
use io_uring::types::{CancelBuilder, Fd, FsyncFlags};
use io_uring::{opcode, squeue};

use crate::key::Key;
use crate::ring::Ring;

/// Linux cancels an operation by searching the waiting ones, so their number is capped. Further
/// sockets wait in epoll.
const MOST_WAITING: usize = 2048;

/// `IORING_RECVSEND_POLL_FIRST`: wait for readiness without trying the call first.
const POLL_FIRST: u16 = 1;

/// The buffer's length, capped to what a completion's `i32` result can hold.
fn length(buffer: &[u8]) -> u32 {
    buffer.len().min(i32::MAX as usize) as u32
}

/// The `MSG_` flags for `attempt`.
fn message_flags(attempt: Attempt) -> i32 {
    if attempt == Attempt::Once { libc::MSG_DONTWAIT } else { 0 }
}

impl Ring {
    /// # Safety
    /// What `entry` points to is valid for its use during this call.
    #[inline(always)]
    unsafe fn transfer(
        &self,
        cx: &Cx,
        slot: &Slot,
        direction: Direction,
        wait: &Wait<'_>,
        entry: squeue::Entry,
    ) -> Result<usize> {
        let side = slot.side(direction);
        side.in_flight.set(true);
        self.socket_calls.update(|count| count + 1);
        // SAFETY: as the caller promises.
        let outcome =
            unsafe { self.perform(cx, entry, &side.waiter, wait, || slot.raw_fd().map(drop)) };
        self.socket_calls.update(|count| count - 1);
        side.in_flight.set(false);
        outcome
    }
}

impl Completion for Ring {
    fn has_room(&self) -> bool {
        self.socket_calls.get() < MOST_WAITING
    }

    fn release(&self, fd: BorrowedFd<'_>) {
        let cancel = opcode::AsyncCancel2::new(CancelBuilder::fd(Fd(fd.as_raw_fd())).all());
        // SAFETY: the entry points to no memory. If the push fails, each task cancels its own
        // operation.
        let _ = unsafe { self.push(cancel.build(), Key::Ignored) };
        // Submit and reap before the close: queued entries name the descriptor by a number that is
        // about to be reused, and running ones keep the socket open.
        let _ = self.catch_up();
    }

    fn recv(
        &self,
        cx: &Cx,
        slot: &Slot,
        buffer: &mut [u8],
        attempt: Attempt,
        wait: &Wait<'_>,
    ) -> Result<usize> {
        let room = length(buffer);
        let entry = opcode::Recv::new(Fd(slot.raw_fd()?), buffer.as_mut_ptr(), room);
        let order = if attempt == Attempt::AfterWait { POLL_FIRST } else { 0 };
        let entry = entry.flags(message_flags(attempt)).ioprio(order).build();
        // SAFETY: the buffer is borrowed mutably.
        unsafe { self.transfer(cx, slot, Read, wait, entry) }
    }

    fn send(
        &self,
        cx: &Cx,
        slot: &Slot,
        data: &[u8],
        attempt: Attempt,
        wait: &Wait<'_>,
    ) -> Result<usize> {
        let entry = opcode::Send::new(Fd(slot.raw_fd()?), data.as_ptr(), length(data));
        let entry = entry.flags(libc::MSG_NOSIGNAL | message_flags(attempt)).build();
        // SAFETY: the data is borrowed.
        unsafe { self.transfer(cx, slot, Write, wait, entry) }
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
        unsafe { self.perform(cx, entry, &SingleWaiter::default(), wait, || Ok(())) }
    }
}

fn file_entry(fd: Fd, operation: &mut FileOperation<'_>) -> Result<squeue::Entry> {
    // To io_uring an offset of -1 means the file position, so reject offsets that look negative.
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

//! Reading, writing and syncing a file: through the backend's ring if it can, or else on a helper.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;

use cokern::kernel::Wait;
use cokern::{Cx, Error, Result};

use crate::blocking::{Purpose, may_park, run_scoped, run_to_end};
use crate::driver::{Descriptors, FileOperation};

impl FileOperation<'_> {
    /// Makes the call and returns the bytes moved. The caller has checked for cancellation; after
    /// that, only a read can be cancelled.
    #[track_caller]
    pub(super) fn perform(mut self, cx: &Cx, file: &File, suits_ring: bool) -> Result<usize> {
        let (wait, reads) = (Wait::new(self.name()), matches!(self, Self::Read { .. }));
        let ring = Descriptors::of(cx).ok().and_then(|table| table.engine.ring.as_ref());
        if let Some(ring) = ring.filter(|_| suits_ring && may_park(cx)) {
            let wait = if reads { wait } else { wait.uncancellable() };
            match ring.on_file(cx, file.as_fd(), &mut self, &wait) {
                // io_uring could not start a worker thread. Fall back to a helper.
                Err(Error::WouldBlock) => {}
                outcome => return outcome,
            }
        }
        let call = move || self.call(file);
        Ok(if reads {
            run_scoped(cx, Purpose::Files, wait, call)
        } else {
            run_to_end(cx, &wait, call)
        }??)
    }

    fn call(self, mut file: &File) -> io::Result<usize> {
        match self {
            Self::Read { buffer, offset: None } => file.read(buffer),
            Self::Read { buffer, offset: Some(offset) } => file.read_at(buffer, offset),
            Self::Write { buffer, offset: None } => file.write(buffer),
            Self::Write { buffer, offset: Some(offset) } => file.write_at(buffer, offset),
            Self::Sync { data_only: true } => file.sync_data().map(|()| 0),
            Self::Sync { data_only: false } => file.sync_all().map(|()| 0),
        }
    }
}

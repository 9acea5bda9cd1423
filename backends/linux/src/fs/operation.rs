//! Reading, writing and syncing a file: through the backend if it can, or else on a helper thread.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;

use cokern::kernel::Wait;
use cokern::{Cx, Result};

use crate::blocking::unblock_scoped_as;
use crate::driver::{Descriptors, Engine, FileOperation};

impl FileOperation<'_> {
    /// Every read, write and sync of a file goes through here. Returns the bytes moved.
    #[track_caller]
    pub(crate) fn perform(mut self, cx: &Cx, mut file: &File) -> Result<usize> {
        if let Ok(Descriptors { engine: Engine::Completion(poller), .. }) = Descriptors::of(cx) {
            cx.checkpoint(self.name())?;
            let wait = Wait::new(self.name());
            return poller.on_file(cx, file.as_fd(), &mut self, &wait);
        }
        Ok(unblock_scoped_as(cx, self.name(), move || match self {
            Self::Read { buffer, offset: None } => file.read(buffer),
            Self::Read { buffer, offset: Some(offset) } => file.read_at(buffer, offset),
            Self::Write { buffer, offset: None } => file.write(buffer),
            Self::Write { buffer, offset: Some(offset) } => file.write_at(buffer, offset),
            Self::Sync { data_only: true } => file.sync_data().map(|()| 0),
            Self::Sync { data_only: false } => file.sync_all().map(|()| 0),
        })??)
    }
}

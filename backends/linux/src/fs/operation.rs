//! The calls on a file that a completion backend can make without a thread.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::FileExt;

use cokern::{Cx, Result};

use crate::blocking::unblock_scoped_as;

/// Without an offset, a read or a write uses the file's position, and moves it on.
pub(super) enum Operation<'a> {
    Read { buffer: &'a mut [u8], offset: Option<u64> },
    Write { buffer: &'a [u8], offset: Option<u64> },
    Sync { data_only: bool },
}

impl Operation<'_> {
    fn name(&self) -> &'static str {
        match self {
            Self::Read { .. } => "File::read",
            Self::Write { .. } => "File::write",
            Self::Sync { .. } => "File::sync",
        }
    }

    /// Every read, write and sync of a file goes through here. Returns the bytes moved.
    #[track_caller]
    pub(super) fn perform(self, cx: &Cx, mut file: &File) -> Result<usize> {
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

//! The calls on an open file, which a helper thread or a completion backend makes.

/// Without an offset, a read or a write uses the file's position, and moves it on.
#[derive(Debug)]
#[allow(missing_docs)]
pub enum FileOperation<'a> {
    Read { buffer: &'a mut [u8], offset: Option<u64> },
    Write { buffer: &'a [u8], offset: Option<u64> },
    Sync { data_only: bool },
}

impl FileOperation<'_> {
    /// The operation's name in task dumps.
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Read { .. } => "File::read",
            Self::Write { .. } => "File::write",
            Self::Sync { .. } => "File::sync",
        }
    }
}

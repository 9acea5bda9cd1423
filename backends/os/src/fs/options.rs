//! How a file is opened. `std`'s options cannot be read, so a simulated disk needs these.

use std::fs;
use std::path::Path;

use cokern::machine::OpenFlags;
use cokern::{Cx, Error, Result};

use super::File;

/// The flags that make each write on a simulated disk a synced one.
const SYNCING: i32 = cfg_select! {
    unix => libc::O_SYNC | libc::O_DSYNC,
    _ => 0,
};

/// The flags that a simulated disk ignores.
const IGNORED: &[i32] = cfg_select! {
    unix => &[
        libc::O_CLOEXEC,
        libc::O_NOCTTY,
        libc::O_NOFOLLOW,
        libc::O_NONBLOCK,
        #[cfg(target_os = "linux")]
        (libc::O_DIRECT | libc::O_NOATIME),
    ],
    _ => &[],
};

/// How to open a file. Each method is as in [`std::fs::OpenOptions`] or its `OpenOptionsExt`.
///
/// ```no_run
/// # fn open(cx: &cokern::Cx) -> cokern::Result<()> {
/// let log = cokern_os::fs::OpenOptions::new().append(true).create(true).open(cx, "log")?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
pub struct OpenOptions {
    flags: OpenFlags,
    custom_flags: i32,
}

macro_rules! switches {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        pub fn $name(&mut self, $name: bool) -> &mut Self {
            self.flags.$name = $name;
            self
        }
    )*};
}

impl OpenOptions {
    /// With everything off.
    pub fn new() -> Self {
        Self::default()
    }

    switches! {
        /// The file can be read.
        read,
        /// The file can be written.
        write,
        /// Each write goes to the end of the file.
        append,
        /// The file is emptied.
        truncate,
        /// The file is created if need be.
        create,
        /// The file is created, and must not exist.
        create_new,
    }

    /// The permission bits of a file that is created, before the umask; otherwise `0o666`. Windows
    /// ignores them.
    pub fn mode(&mut self, mode: u32) -> &mut Self {
        self.flags.mode = Some(mode);
        self
    }

    /// Further flags for the system's `open`. A simulated disk obeys `O_SYNC` and `O_DSYNC`, ignores
    /// a few such as `O_NOFOLLOW`, and refuses the rest. It ignores `O_DIRECT`, so it checks no alignment.
    #[cfg(unix)]
    pub fn custom_flags(&mut self, flags: i32) -> &mut Self {
        self.custom_flags = flags;
        self
    }

    /// Opens the file.
    #[track_caller]
    pub fn open(&self, cx: &Cx, path: impl AsRef<Path>) -> Result<File> {
        File::open_with(cx, path, self)
    }
}

/// What [`File::open_with`] takes: an [`OpenOptions`], or one of `std`'s that other code has made. A
/// simulated disk cannot read `std`'s, and fails with [`Error::Unsupported`].
pub trait AnyOpenOptions: sealed::Sealed {}

impl<T: sealed::Sealed> AnyOpenOptions for T {}

pub(super) mod sealed {
    pub trait Sealed {
        fn for_system(&self) -> std::fs::OpenOptions;
        fn for_machine(&self) -> cokern::Result<cokern::machine::OpenFlags>;
    }
}

impl sealed::Sealed for OpenOptions {
    fn for_system(&self) -> fs::OpenOptions {
        let (mut options, flags) = (fs::OpenOptions::new(), self.flags);
        options.read(flags.read).write(flags.write).append(flags.append).truncate(flags.truncate);
        options.create(flags.create).create_new(flags.create_new);
        cfg_select! {
            unix => {
                use std::os::unix::fs::OpenOptionsExt;
                options.custom_flags(self.custom_flags).mode(flags.mode.unwrap_or(0o666));
            }
            _ => {
                use std::os::windows::fs::OpenOptionsExt;
                // Without this, a directory could not be opened to sync it.
                if !(flags.write || flags.append) {
                    options.custom_flags(windows_sys::Win32::Storage::FileSystem::FILE_FLAG_BACKUP_SEMANTICS);
                }
            }
        }
        options
    }

    fn for_machine(&self) -> Result<OpenFlags> {
        let mut flags = self.flags;
        let others = self.custom_flags & !SYNCING;
        flags.syncs_writes = others != self.custom_flags;
        let unknown = IGNORED.iter().fold(others, |rest, flag| rest & !flag);
        if unknown == 0 { Ok(flags) } else { Err(Error::Unsupported) }
    }
}

impl sealed::Sealed for fs::OpenOptions {
    fn for_system(&self) -> Self {
        self.clone()
    }

    fn for_machine(&self) -> Result<OpenFlags> {
        Err(Error::Unsupported)
    }
}

/// A generic parameter does not coerce, so each kind of pointer has its own implementation.
macro_rules! through_pointers {
    ($($pointer:ty),*) => {$(
        impl<T: sealed::Sealed> sealed::Sealed for $pointer {
            fn for_system(&self) -> fs::OpenOptions {
                T::for_system(self)
            }

            fn for_machine(&self) -> Result<OpenFlags> {
                T::for_machine(self)
            }
        }
    )*};
}

through_pointers!(&T, &mut T, Box<T>, std::rc::Rc<T>, std::sync::Arc<T>);

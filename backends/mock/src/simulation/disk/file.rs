//! A file, apart from its names.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::SystemTime;

use cokern::machine::{FileKind, FileStatus};

use super::contents::Contents;

/// A regular file, or the file that a Unix socket is bound to.
pub(super) struct File {
    pub(super) about: About,
    pub(super) contents: Contents,
    /// Its latest path, for reports.
    pub(super) path: String,
    /// Its names, and the handles to it. With none, it takes no space.
    users: u32,
    /// The sectors that it has added to `used`.
    charged: u64,
    used: Rc<Cell<u64>>,
}

pub(super) type FileRef = Rc<RefCell<File>>;

/// What files and directories both have.
#[derive(Clone, Copy)]
pub(super) struct About {
    pub(super) kind: FileKind,
    pub(super) number: u64,
    pub(super) mode: u32,
    pub(super) created: SystemTime,
    pub(super) modified: SystemTime,
}

impl About {
    pub(super) fn status(self, length: u64) -> FileStatus {
        let Self { kind, number, mode, created, modified } = self;
        FileStatus { kind, number, length, mode, created, modified }
    }
}

impl File {
    /// An empty one, whose sectors count in `used`.
    pub(super) fn new(about: About, path: String, used: Rc<Cell<u64>>) -> FileRef {
        let contents = Contents::default();
        Rc::new(RefCell::new(Self { about, contents, path, users: 0, charged: 0, used }))
    }

    pub(super) fn is_used(&self) -> bool {
        self.users > 0
    }

    pub(super) fn add_users(&mut self, change: i32) {
        self.users = self.users.strict_add_signed(change);
        self.charge();
    }

    /// Call it after each change of the contents.
    pub(super) fn charge(&mut self) {
        let size = if self.is_used() { self.contents.size() } else { 0 };
        self.used.update(|used| used - self.charged + size);
        self.charged = size;
    }
}

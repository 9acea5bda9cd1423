//! Reading and changing a file's permission bits and time. A power cut does not undo such a change.

use std::path::Path;
use std::time::SystemTime;

use cokern::Result;
use cokern::machine::FileStatus;

use super::Disk;
use super::file::About;
use super::tree::Node;

impl Disk {
    pub(crate) fn status_at(&self, path: &Path) -> Result<FileStatus> {
        Ok(self.status_of(&self.find(path)?))
    }

    pub(crate) fn set_status_at(
        &mut self,
        path: &Path,
        mode: Option<u32>,
        modified: Option<SystemTime>,
    ) -> Result<()> {
        self.find(path).map(|node| self.set_status(&node, mode, modified))
    }

    pub(super) fn set_status(
        &mut self,
        node: &Node,
        mode: Option<u32>,
        modified: Option<SystemTime>,
    ) {
        let change = |about: &mut About| {
            about.mode = mode.unwrap_or(about.mode);
            about.modified = modified.unwrap_or(about.modified);
        };
        match node {
            Node::File(file) => change(&mut file.borrow_mut().about),
            Node::Directory(index) => change(self.tree.about_mut(*index)),
        }
    }
}

//! The table of descriptors. The real process has none of these.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::open_file::OpenFile;
use crate::stop::{Result, Stop, require};

pub(crate) struct Descriptor {
    pub(crate) file: Rc<OpenFile>,
    pub(crate) closes_on_exec: bool,
}

#[derive(Default)]
pub(crate) struct Descriptors(BTreeMap<i32, Descriptor>);

impl Descriptors {
    pub(crate) fn entry(&mut self, number: i32) -> Result<&mut Descriptor> {
        self.0.get_mut(&number).ok_or(Stop::Errno(libc::EBADF))
    }

    /// The lowest number from `least` on that is free, and below `limit`.
    pub(crate) fn free(&self, least: i32, limit: u64) -> Result<i32> {
        let taken = self.0.range(least..).zip(least..).take_while(|((a, _), b)| *a == b).count();
        let number = least + taken as i32;
        require((number as u64) < limit, libc::EMFILE).map(|()| number)
    }

    pub(crate) fn set(&mut self, number: i32, file: Rc<OpenFile>, closes_on_exec: bool) {
        self.0.insert(number, Descriptor { file, closes_on_exec });
    }

    pub(crate) fn close(&mut self, number: i32) -> Result<()> {
        self.0.remove(&number).map(drop).ok_or(Stop::Errno(libc::EBADF))
    }

    /// Closes those that `keep` does not want.
    pub(crate) fn retain(&mut self, mut keep: impl FnMut(i32, &mut Descriptor) -> bool) {
        self.0.retain(|number, descriptor| keep(*number, descriptor));
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (i32, &Rc<OpenFile>)> {
        self.0.iter().map(|(number, descriptor)| (*number, &descriptor.file))
    }
}

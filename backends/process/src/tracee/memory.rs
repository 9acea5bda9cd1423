//! The memory of the real process. A bad address gives `EFAULT`.

use std::io;

use bytemuck::Pod;

use super::{Tracee, sys};
use crate::stop::{Result, Stop, fail};

const PAGE: u64 = 4096;
/// Most paths are shorter.
const STRING_PIECE: u64 = 256;

fn check_whole(moved: io::Result<usize>, length: usize) -> Result<()> {
    match moved {
        Ok(count) if count == length => Ok(()),
        Err(error) if error.raw_os_error() != Some(libc::EFAULT) => Err(error.into()),
        _ => fail(libc::EFAULT),
    }
}

impl Tracee {
    pub(crate) fn read_into(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        self.check_alive()?;
        check_whole(sys::read_memory(self.id, address, bytes), bytes.len())
    }

    pub(crate) fn write_bytes(&self, address: u64, bytes: &[u8]) -> Result<()> {
        self.check_alive()?;
        check_whole(sys::write_memory(&self.child.borrow(), address, bytes), bytes.len())
    }

    pub(crate) fn read<T: Pod>(&self, address: u64) -> Result<T> {
        let mut value = T::zeroed();
        self.read_into(address, bytemuck::bytes_of_mut(&mut value)).map(|()| value)
    }

    /// `None` for a null pointer.
    pub(crate) fn read_optional<T: Pod>(&self, address: u64) -> Result<Option<T>> {
        (address != 0).then(|| self.read(address)).transpose()
    }

    /// The caller has bounded `count`.
    pub(crate) fn read_array<T: Pod>(&self, address: u64, count: usize) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); count];
        self.read_into(address, bytemuck::cast_slice_mut(&mut values)).map(|()| values)
    }

    pub(crate) fn write<T: Pod>(&self, address: u64, value: T) -> Result<()> {
        self.write_bytes(address, bytemuck::bytes_of(&value))
    }

    /// Does nothing with a null pointer.
    pub(crate) fn write_optional<T: Pod>(&self, address: u64, value: T) -> Result<()> {
        if address == 0 { Ok(()) } else { self.write(address, value) }
    }

    /// A C string no longer than a path, without its zero.
    pub(crate) fn read_string(&self, mut address: u64) -> Result<Vec<u8>> {
        let mut text = Vec::new();
        while text.len() < libc::PATH_MAX as usize {
            // The next page may not be mapped.
            let length = STRING_PIECE.min(PAGE - address % PAGE);
            let piece = self.read_array::<u8>(address, length as usize)?;
            text.extend(piece.iter().take_while(|byte| **byte != 0));
            if piece.contains(&0) {
                return Ok(text);
            }
            address += length;
        }
        Err(Stop::Errno(libc::ENAMETOOLONG))
    }
}

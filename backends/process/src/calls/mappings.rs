//! Mapping files into memory.

use std::os::fd::AsFd;

use cokern::net::Direction;
use libc::{MAP_ANONYMOUS, MAP_PRIVATE, MAP_TYPE, PROT_READ, PROT_WRITE};

use super::{Call, io};
use crate::state::generated::Device;
use crate::state::open_file::Object;
use crate::stop::{Result, Stop, fail, refuse, require};

const PAGE: u64 = 4096;
/// How much of a file is copied at a time.
const PIECE: u64 = 1 << 20;

pub(super) fn map_file(call: &Call<'_>) -> Result<u64> {
    let (file, [hint, length, protection, flags, _, offset]) = (call.file(4)?, call.args);
    require(offset.is_multiple_of(PAGE) && length > 0, libc::EINVAL)?;
    require(file.allows(Direction::Read), libc::EACCES)?;
    let is_copied = match &file.object {
        // The kernel lets nothing be written through it, since it is open only for reading.
        Object::Real(real, _) => {
            call.thread.real.lend(real.as_fd(), call.int(4) as u32)?;
            return Err(Stop::Passed);
        }
        Object::Disk(..) | Object::Generated(..) if flags as i32 & MAP_TYPE == MAP_PRIVATE => true,
        Object::Disk(..) | Object::Generated(..) => {
            return refuse(
                "it asks for a shared mapping of a file, whose writes the disk would not see",
            );
        }
        Object::Device(Device::Zero) => false,
        _ => return fail(libc::ENODEV),
    };
    let (real, writable) = (&call.thread.real, (PROT_READ | PROT_WRITE) as u64);
    let flags = flags | MAP_ANONYMOUS as u64;
    let address = real.execute(libc::SYS_mmap, [hint, length, writable, flags, u64::MAX, 0])?;
    let (mut piece, mut done) = (vec![0; length.min(PIECE) as usize], 0);
    while is_copied && done < length {
        let piece = &mut piece[..(length - done).min(PIECE) as usize];
        match io::read_file(call, &file, piece, Some(offset.saturating_add(done)))? {
            0 => break,
            count => {
                call.memory.write_bytes(address + done, &piece[..count])?;
                done += count as u64;
            }
        }
    }
    real.execute(libc::SYS_mprotect, [address, length, protection, 0, 0, 0]).map(|_| address)
}

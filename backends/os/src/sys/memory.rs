//! Reading memory that another thread may be changing or unmapping, by having the system copy it.

#![allow(unsafe_code)]

pub(crate) use system::MemoryReader;

#[cfg(unix)]
mod system {
    use std::io::{self, PipeReader, PipeWriter};
    use std::os::fd::AsRawFd;

    use cokern::Result;
    use rustix::io::ioctl_fionbio;

    use crate::sys::os;

    /// It copies through a pipe.
    pub(crate) struct MemoryReader(PipeReader, PipeWriter);

    impl MemoryReader {
        pub(crate) fn new() -> Result<Self> {
            let (reader, writer) = io::pipe()?;
            ioctl_fionbio(&reader, true).and(ioctl_fionbio(&writer, true)).map_err(os)?;
            Ok(Self(reader, writer))
        }

        pub(crate) fn read(&self, address: usize, length: usize) -> Option<Vec<u8>> {
            let fd = self.1.as_raw_fd();
            // SAFETY: the system only reads the memory, and fails with `EFAULT` if it is unmapped.
            let sent = unsafe {
                cfg_select! {
                    // The raw call keeps sanitizers from reporting a data race.
                    linux_calls => { libc::syscall(libc::SYS_write, fd, address, length) }
                    _ => { libc::write(fd, std::ptr::with_exposed_provenance(address), length) }
                }
            };
            let mut bytes = vec![0; length];
            let received = rustix::io::read(&self.0, &mut bytes[..]);
            (usize::try_from(sent) == Ok(length) && received == Ok(length)).then_some(bytes)
        }
    }
}

#[cfg(windows)]
mod system {
    use std::ptr;

    use cokern::Result;
    use windows_sys::Win32::System::Diagnostics::Debug::ReadProcessMemory;
    use windows_sys::Win32::System::Memory::{MEMORY_BASIC_INFORMATION, PAGE_GUARD, VirtualQuery};
    use windows_sys::Win32::System::Threading::GetCurrentProcess;

    pub(crate) struct MemoryReader(());

    /// Reading a guard page would use it up, and its stack could then not grow.
    fn is_guard_page(address: usize) -> bool {
        let mut about = MEMORY_BASIC_INFORMATION::default();
        // SAFETY: it writes `about`, and does not touch the address.
        unsafe { VirtualQuery(ptr::without_provenance(address), &mut about, size_of_val(&about)) };
        about.Protect & PAGE_GUARD != 0
    }

    impl MemoryReader {
        pub(crate) fn new() -> Result<Self> {
            Ok(Self(()))
        }

        /// `length` is at most a page.
        pub(crate) fn read(&self, address: usize, length: usize) -> Option<Vec<u8>> {
            if is_guard_page(address) || is_guard_page(address.checked_add(length)?) {
                return None;
            }
            let (from, mut bytes) = (ptr::with_exposed_provenance(address), vec![0; length]);
            let to = bytes.as_mut_ptr().cast();
            // SAFETY: it writes at most `length` bytes, and fails if the source is unmapped.
            let copied = unsafe {
                ReadProcessMemory(GetCurrentProcess(), from, to, length, ptr::null_mut())
            };
            (copied != 0).then_some(bytes)
        }
    }
}

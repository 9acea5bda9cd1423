//! Choosing the processors that a thread may run on.

pub(crate) use system::{allowed_processors, confine};

#[cfg(linux_calls)]
mod system {
    use cokern::Result;
    use rustix::process::getpid;
    use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

    use crate::sys::os;

    /// The processors that the process may use. It asks about the main thread, since others may be
    /// pinned.
    pub(crate) fn allowed_processors() -> Result<Vec<usize>> {
        let set = sched_getaffinity(Some(getpid())).map_err(os)?;
        Ok((0..CpuSet::MAX_CPU).filter(|&processor| set.is_set(processor)).collect())
    }

    /// Keeps the calling thread on `processors`, which came from [`allowed_processors`].
    pub(crate) fn confine(processors: &[usize]) -> Result<()> {
        let mut set = CpuSet::new();
        processors.iter().for_each(|&processor| set.set(processor));
        sched_setaffinity(None, &set).map_err(os)
    }
}

#[cfg(windows)]
#[allow(unsafe_code)]
mod system {
    use std::io;

    use cokern::{Error, Result};
    use windows_sys::Win32::System::Threading::{
        GetCurrentProcess, GetCurrentThread, GetProcessAffinityMask, SetThreadAffinityMask,
    };

    /// Those of the process's group, which has at most 64.
    pub(crate) fn allowed_processors() -> Result<Vec<usize>> {
        let mut mask = 0;
        // SAFETY: it writes the two masks.
        if unsafe { GetProcessAffinityMask(GetCurrentProcess(), &mut mask, &mut 0) } == 0 {
            return Err(io::Error::last_os_error().into());
        }
        // The mask is empty if the process's threads are in several groups.
        let mask = Some(mask).filter(|&mask| mask != 0).ok_or(Error::Unsupported)?;
        Ok((0..usize::BITS as usize).filter(|processor| mask >> processor & 1 == 1).collect())
    }

    pub(crate) fn confine(processors: &[usize]) -> Result<()> {
        let mask = processors.iter().fold(0, |mask, processor| mask | 1 << processor);
        // SAFETY: it takes no pointer.
        match unsafe { SetThreadAffinityMask(GetCurrentThread(), mask) } {
            0 => Err(io::Error::last_os_error().into()),
            _ => Ok(()),
        }
    }
}

/// Apple's systems cannot pin a thread, and the BSDs have no call in common.
#[cfg(not(any(linux_calls, windows)))]
mod system {
    use cokern::{Error, Result};

    pub(crate) fn allowed_processors() -> Result<Vec<usize>> {
        Err(Error::Unsupported)
    }

    pub(crate) fn confine(_: &[usize]) -> Result<()> {
        Err(Error::Unsupported)
    }
}

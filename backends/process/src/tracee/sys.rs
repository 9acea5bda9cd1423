//! Safe forms of the system calls that act on a traced process, where `rustix` has none.

#![allow(unsafe_code)]

use std::io;
use std::mem::zeroed;
use std::os::fd::{AsRawFd, BorrowedFd};

use libc::{c_int, c_long, c_uint, c_void, pid_t, user_regs_struct};

/// The bytes of a `siginfo_t`.
pub(crate) type SignalInfo = [i32; 32];

fn check(result: impl Into<c_long>) -> io::Result<c_long> {
    Some(result.into()).filter(|result| *result >= 0).ok_or_else(io::Error::last_os_error)
}

/// Repeats a call that a signal of the test's own has interrupted.
fn retry<T: Into<c_long>>(mut call: impl FnMut() -> T) -> io::Result<c_long> {
    loop {
        match check(call()) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            outcome => return outcome,
        }
    }
}

/// # Safety
/// If `request` takes `data` as a pointer, it is valid for what the request reads or writes there.
unsafe fn ptrace(
    request: c_uint,
    thread: pid_t,
    address: u64,
    data: *mut c_void,
) -> io::Result<()> {
    // SAFETY: as the caller promises. `address` is never one of this process.
    check(unsafe { libc::ptrace(request, thread, address, data) }).map(drop)
}

pub(super) fn set_options(thread: pid_t, options: c_int) -> io::Result<()> {
    // SAFETY: the data is a number.
    unsafe { ptrace(libc::PTRACE_SETOPTIONS, thread, 0, options as _) }
}

/// Lets a stopped thread go on, and take `signal` unless that is zero.
pub(super) fn resume(thread: pid_t, signal: c_int) -> io::Result<()> {
    // SAFETY: the data is a number.
    unsafe { ptrace(libc::PTRACE_CONT, thread, 0, signal as _) }
}

/// Lets a stopped thread go on until it enters or leaves a system call.
pub(super) fn resume_to_call(thread: pid_t) -> io::Result<()> {
    // SAFETY: the data is a number.
    unsafe { ptrace(libc::PTRACE_SYSCALL, thread, 0, std::ptr::null_mut()) }
}

/// Writes a word, even into code.
pub(super) fn poke(thread: pid_t, address: u64, word: u64) -> io::Result<()> {
    // SAFETY: the data is a number.
    unsafe { ptrace(libc::PTRACE_POKETEXT, thread, address, word as _) }
}

pub(super) fn registers(thread: pid_t) -> io::Result<user_regs_struct> {
    // SAFETY: the structure holds only integers, and is what the request writes.
    unsafe {
        let mut registers: user_regs_struct = zeroed();
        ptrace(libc::PTRACE_GETREGS, thread, 0, (&raw mut registers).cast()).map(|()| registers)
    }
}

pub(super) fn set_registers(thread: pid_t, mut registers: user_regs_struct) -> io::Result<()> {
    // SAFETY: the structure is what the request reads.
    unsafe { ptrace(libc::PTRACE_SETREGS, thread, 0, (&raw mut registers).cast()) }
}

pub(super) fn signal_info(thread: pid_t) -> io::Result<SignalInfo> {
    let mut info = [0; 32];
    // SAFETY: the request writes 128 bytes.
    unsafe { ptrace(libc::PTRACE_GETSIGINFO, thread, 0, (&raw mut info).cast()) }.map(|()| info)
}

pub(super) fn set_signal_info(thread: pid_t, mut info: SignalInfo) -> io::Result<()> {
    // SAFETY: the request reads 128 bytes.
    unsafe { ptrace(libc::PTRACE_SETSIGINFO, thread, 0, (&raw mut info).cast()) }
}

pub(super) fn signal_mask(thread: pid_t) -> io::Result<u64> {
    let mut mask = 0_u64;
    // SAFETY: the request writes the 8 bytes that it is told of.
    unsafe { ptrace(libc::PTRACE_GETSIGMASK, thread, 8, (&raw mut mask).cast()) }.map(|()| mask)
}

pub(super) fn set_signal_mask(thread: pid_t, mut mask: u64) -> io::Result<()> {
    // SAFETY: the request reads the 8 bytes that it is told of.
    unsafe { ptrace(libc::PTRACE_SETSIGMASK, thread, 8, (&raw mut mask).cast()) }
}

pub(super) fn signal_thread(process: pid_t, thread: pid_t, signal: c_int) -> io::Result<()> {
    // SAFETY: it takes no pointer.
    check(unsafe { libc::syscall(libc::SYS_tgkill, process, thread, signal) }).map(drop)
}

/// Waits until a thread of the group has stopped or ended. Returns it, and whether it has ended, and
/// leaves its status to be taken.
pub(super) fn await_status(group: pid_t) -> io::Result<(pid_t, bool)> {
    let flags = libc::WEXITED | libc::WSTOPPED | libc::WNOWAIT | libc::__WALL;
    // SAFETY: zeros are a `siginfo_t`, which the call fills in for a child, so that it has a `pid`.
    unsafe {
        let mut info: libc::siginfo_t = zeroed();
        retry(|| libc::waitid(libc::P_PGID, group as _, &raw mut info, flags))?;
        Ok((info.si_pid(), !matches!(info.si_code, libc::CLD_TRAPPED | libc::CLD_STOPPED)))
    }
}

/// Takes a thread's status without waiting, as `waitpid` gives it. With `only_stop`, it takes no end.
pub(super) fn take_status(thread: pid_t, only_stop: bool) -> io::Result<Option<c_int>> {
    let ends = if only_stop { 0 } else { libc::WEXITED };
    let flags = ends | libc::WSTOPPED | libc::WNOHANG | libc::__WALL;
    // SAFETY: as in `await_status`. If there is no status, the fields stay zero.
    unsafe {
        let mut info: libc::siginfo_t = zeroed();
        retry(|| libc::waitid(libc::P_PID, thread as _, &raw mut info, flags))?;
        Ok(match info.si_code {
            0 => None,
            libc::CLD_TRAPPED | libc::CLD_STOPPED => Some(info.si_status() << 8 | 0x7F),
            libc::CLD_EXITED => Some(info.si_status() << 8),
            _ => Some(info.si_status()),
        })
    }
}

/// Returns how many bytes could be read.
pub(super) fn read_memory(process: pid_t, address: u64, bytes: &mut [u8]) -> io::Result<usize> {
    let own = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    let other = libc::iovec { iov_base: address as _, iov_len: bytes.len() };
    // SAFETY: in this process it writes only `bytes`.
    let count =
        unsafe { libc::process_vm_readv(process, &raw const own, 1, &raw const other, 1, 0) };
    check(count as c_long).map(|count| count as usize)
}

/// Returns how many bytes could be written.
pub(super) fn write_memory(
    process: &std::process::Child,
    address: u64,
    bytes: &[u8],
) -> io::Result<usize> {
    let own = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
    let other = libc::iovec { iov_base: address as _, iov_len: bytes.len() };
    let id = process.id() as pid_t;
    // SAFETY: it writes only to a child, which has its own memory.
    let count = unsafe { libc::process_vm_writev(id, &raw const own, 1, &raw const other, 1, 0) };
    check(count as c_long).map(|count| count as usize)
}

/// # Safety
/// `request` reads or writes at most a `T`, and only integers.
unsafe fn ioctl<T>(listener: BorrowedFd<'_>, request: libc::Ioctl, data: &mut T) -> io::Result<()> {
    // SAFETY: as the caller promises.
    retry(|| unsafe { libc::ioctl(listener.as_raw_fd(), request, &raw mut *data) }).map(drop)
}

/// Takes the next call that the filter has caught.
pub(super) fn receive(listener: BorrowedFd<'_>) -> io::Result<libc::seccomp_notif> {
    // SAFETY: the structure holds only integers, and is the request's.
    unsafe {
        let mut call: libc::seccomp_notif = zeroed();
        ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call).map(|()| call)
    }
}

/// Ends a caught call with `result`, or else lets the kernel carry it out.
pub(super) fn answer(listener: BorrowedFd<'_>, id: u64, result: Option<i64>) -> io::Result<()> {
    let flags = if result.is_some() { 0 } else { libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32 };
    let mut answer = libc::seccomp_notif_resp { id, val: result.unwrap_or(0), error: 0, flags };
    // SAFETY: the structure is the request's.
    unsafe { ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_SEND, &mut answer) }
}

/// Gives the process that is in the call `id` a copy of `file`, as its descriptor `number`.
pub(super) fn lend(
    listener: BorrowedFd<'_>,
    id: u64,
    file: BorrowedFd<'_>,
    number: u32,
) -> io::Result<()> {
    let (flags, srcfd) = (libc::SECCOMP_ADDFD_FLAG_SETFD as u32, file.as_raw_fd() as u32);
    let mut request = libc::seccomp_notif_addfd { id, flags, srcfd, newfd: number, newfd_flags: 0 };
    // SAFETY: the structure is the request's.
    unsafe { ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut request) }
}

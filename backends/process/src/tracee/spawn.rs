//! Starting a program so that it stops before its first instruction, in the same state every time.

#![allow(unsafe_code)]

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use libc::{c_long, c_ulong};

/// Where the stack ends decides where libraries are mapped.
pub(crate) const STACK_SIZE: u64 = 8 << 20;

/// The steps that a system may forbid. The child can report only one number, so a step's index goes into
/// the bits above its `errno`.
const STEPS: [&str; 4] = ["prctl", "personality(ADDR_NO_RANDOMIZE)", "prctl(PR_SET_TSC)", "ptrace"];
const STEP_SHIFT: i32 = 16;

/// The error for a system on which no program can be simulated.
pub(super) fn forbidden(what: &str, error: &io::Error) -> io::Error {
    io::Error::other(format!(
        "this system does not allow {what}: {error}. Simulated programs need ptrace and seccomp, on \
         Linux 5.9 or later. A container's seccomp profile, kernel.yama.ptrace_scope, or a debugger \
         that follows children can forbid them."
    ))
}

/// The child leads a process group of its own, and dies with the calling thread.
pub(super) fn spawn(mut command: Command) -> io::Result<Child> {
    let parent = std::process::id().into();
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
    // SAFETY: `prepare` makes only system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(move || prepare(parent)) };
    command.spawn().map_err(|error| {
        let code = error.raw_os_error().unwrap_or(0);
        let step = STEPS.get(((code >> STEP_SHIFT) as usize).wrapping_sub(1));
        let cause = io::Error::from_raw_os_error(code % (1 << STEP_SHIFT));
        step.map_or(error, |step| forbidden(step, &cause))
    })
}

/// Runs in the child, between `fork` and `exec`.
fn prepare(parent: c_long) -> io::Result<()> {
    let step = |index: i32, number: c_long, first: c_long, second: c_long| {
        // SAFETY: none of the calls below takes a pointer.
        if unsafe { libc::syscall(number, first, second, 0_u64, 0_u64, 0_u64) } >= 0 {
            return Ok(());
        }
        let code = io::Error::last_os_error().raw_os_error().unwrap_or(0);
        Err(io::Error::from_raw_os_error((index + 1) << STEP_SHIFT | code))
    };
    step(0, libc::SYS_prctl, libc::PR_SET_PDEATHSIG.into(), libc::SIGKILL.into())?;
    if c_long::from(std::os::unix::process::parent_id()) != parent {
        return Err(io::Error::from_raw_os_error(libc::ESRCH));
    }
    reset_signals();
    set_limits();
    step(0, libc::SYS_prctl, libc::PR_SET_NO_NEW_PRIVS.into(), 1)?;
    step(1, libc::SYS_personality, libc::ADDR_NO_RANDOMIZE.into(), 0)?;
    step(2, libc::SYS_prctl, libc::PR_SET_TSC.into(), libc::PR_TSC_SIGSEGV.into())?;
    step(3, libc::SYS_ptrace, libc::PTRACE_TRACEME.into(), 0)
}

/// A signal that the test ignores would stay ignored. All but the trap at `exec` are blocked until then,
/// since the parent cannot attend to a stop while it waits for the `exec`.
fn reset_signals() {
    let (default_action, mask) = ([0 as c_ulong; 4], !(1_u64 << (libc::SIGTRAP - 1)));
    // SAFETY: the kernel reads an action of four words and a mask of one, and writes nothing.
    unsafe {
        for signal in 1..=64_u64 {
            libc::syscall(libc::SYS_rt_sigaction, signal, &raw const default_action, 0_u64, 8_u64);
        }
        libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_SETMASK, &raw const mask, 0_u64, 8_u64);
    }
}

fn set_limits() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    // A limit of 1 is the only one that also keeps a core dump from being piped to a program.
    for (resource, wanted) in
        [(Resource::Stack, STACK_SIZE), (Resource::Core, 1), (Resource::Nofile, u64::MAX)]
    {
        let maximum = getrlimit(resource).maximum;
        let current = Some(wanted.min(maximum.unwrap_or(u64::MAX)));
        _ = setrlimit(resource, Rlimit { current, maximum });
    }
}

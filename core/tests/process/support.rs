use std::env;
use std::process::{self, Command};

const CHILD: &str = "COKERN_TEST_CHILD";
pub(crate) const SUCCESS: i32 = 77;

pub(crate) struct Ending {
    pub(crate) code: Option<i32>,
    pub(crate) signal: Option<i32>,
    pub(crate) stderr: String,
}

/// Runs the calling test again in a new process, and `body` only there.
pub(crate) fn in_child<F: FnOnce()>(body: F) -> Ending {
    if env::var_os(CHILD).is_some() {
        body();
        process::exit(SUCCESS);
    }
    let path = std::any::type_name::<F>().trim_end_matches("::{{closure}}");
    let test = path.split_once("::").unwrap().1;
    let mut words =
        env::var_os("COKERN_EMULATOR").into_iter().chain([env::current_exe().unwrap().into()]);
    let mut command = Command::new(words.next().unwrap());
    command.args(words);
    let output = command.args(["--exact", "--nocapture", test]).env(CHILD, "1").output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    let signal = cfg_select! {
        unix => std::os::unix::process::ExitStatusExt::signal(&output.status),
        _ => None,
    };
    Ending { code: output.status.code(), signal, stderr }
}

#[track_caller]
pub(crate) fn passes_in_child<F: FnOnce()>(body: F) {
    reports_of(body);
}

/// What `body` writes to standard error, in a process of its own.
#[track_caller]
pub(crate) fn reports_of<F: FnOnce()>(body: F) -> String {
    let ending = in_child(body);
    assert_eq!(ending.code, Some(SUCCESS), "signal {:?}: {}", ending.signal, ending.stderr);
    ending.stderr
}

pub(crate) fn resident_bytes() -> usize {
    cfg_select! {
        target_os = "linux" => crate::linux::status_bytes("VmRSS"),
        _ => memory_stats::memory_stats().unwrap().physical_mem,
    }
}

/// How many pages of 4 KiB make one of this system's. A parked task takes that much more memory.
pub(crate) fn page_scale() -> usize {
    cfg_select! {
        // SAFETY: `sysconf` has no requirements.
        unix => unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize / 4096 },
        _ => 1,
    }
}

/// The page faults of this process so far.
#[cfg(unix)]
pub(crate) fn page_faults() -> usize {
    // SAFETY: all zeroes is a valid `rusage`, and the pointer is to a local.
    unsafe {
        let mut usage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage.ru_minflt as usize
    }
}

use std::os::unix::process::ExitStatusExt;
use std::process::{self, Command};
use std::{env, fs};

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
    let mut command = Command::new("env");
    command.args(env::var_os("COKERN_EMULATOR")).arg(env::current_exe().unwrap());
    let output = command.args(["--exact", "--nocapture", test]).env(CHILD, "1").output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    Ending { code: output.status.code(), signal: output.status.signal(), stderr }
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

/// A line of `/proc/self/status`, in bytes.
pub(crate) fn status_bytes(field: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    value.unwrap().trim().trim_end_matches(" kB").parse::<usize>().unwrap() << 10
}

/// Makes this thread's calls of `number` give `action`; only those with the third argument, if any.
pub(crate) fn filter_syscall(number: libc::c_long, third_argument: Option<u32>, action: u32) {
    let load = |offset| (libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset, 0);
    let unless = |value, skip| (libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, value, skip);
    // Offsets into `seccomp_data`. With no argument, the number is compared twice.
    let (offset, value) = third_argument.map_or((0, number as u32), |argument| (32, argument));
    let mut program = [
        load(0),
        unless(number as u32, 3),
        load(offset),
        unless(value, 1),
        (libc::BPF_RET, action, 0),
        (libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ]
    .map(|(code, k, jf)| libc::sock_filter { code: code as u16, jt: 0, jf, k });
    let program = libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr() };
    // SAFETY: the program is valid for the call.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program), 0);
    }
}

/// Makes guard markers fail as on an old kernel or, with zero, do nothing as on an emulator.
pub(crate) fn without_guard_markers(errno: i32) {
    filter_syscall(libc::SYS_madvise, Some(102), libc::SECCOMP_RET_ERRNO | errno as u32);
}

pub(crate) fn has_guard_markers() -> bool {
    let (access, flags) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: the page is new, and only the kernel tries to read it.
    unsafe {
        let page = libc::mmap(std::ptr::null_mut(), 4096, access, flags, -1, 0);
        libc::madvise(page, 4096, 102) == 0
            && libc::madvise(page, 4096, libc::MADV_POPULATE_READ) != 0
    }
}

/// The page faults of this process so far.
pub(crate) fn page_faults() -> usize {
    // SAFETY: all zeroes is a valid `rusage`, and the pointer is to a local.
    unsafe {
        let mut usage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage.ru_minflt as usize
    }
}

//! What only Linux lets a test see or refuse.

use std::fs;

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

/// Whether cokern uses them.
pub(crate) fn has_guard_markers() -> bool {
    let (access, flags) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: the page is new, and only the kernel tries to read it.
    unsafe {
        let page = libc::mmap(std::ptr::null_mut(), 4096, access, flags, -1, 0);
        !cfg!(cokern_generic_unix)
            && libc::madvise(page, 4096, 102) == 0
            && libc::madvise(page, 4096, libc::MADV_POPULATE_READ) != 0
    }
}

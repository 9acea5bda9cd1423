//! What becomes of each system call.

use libc::{AT_FDCWD, AT_REMOVEDIR, AT_SYMLINK_NOFOLLOW, ECHILD, ENOSYS, EOPNOTSUPP, EPERM};
use syscalls::x86_64::Sysno;

use super::{Call, clocks, descriptors, directories, exec, files, futexes, identity, io, mappings};
use super::{messages, names, polling, signals, socket_options, sockets, status, threads, timers};
use crate::state::process::USER;
use crate::stop::Result;
use crate::tracee::Filter;

type Handler = fn(&Call<'_>) -> Result<u64>;

#[derive(Clone, Copy)]
pub(super) enum Treatment {
    /// It is simulated, and is always a step of the run.
    Shared(Handler),
    /// It is simulated. In a process with one thread it is a step only if it comes to touch something
    /// that can change, so that loading libraries neither fills a trace nor shifts a replay.
    Private(Handler),
    /// The simulated machine always gives this value.
    Returns(u32),
    /// The simulated machine always gives this `errno`, as some real ones do, and programs cope.
    Fails(i32),
    /// It touches only the process's own memory and registers, so the simulator never hears of it.
    Passed,
    /// It fails the run, for this reason.
    Refused(&'static str),
}

pub(super) const UNKNOWN: Treatment = Treatment::Refused("it could reach the real machine");

pub(crate) fn filter() -> Filter {
    let passed = Sysno::iter().filter(|call| matches!(treatment(*call), Treatment::Passed));
    Filter::new(passed.map(|call| call.id() as u32))
}

/// Whether a call says so little that a report should rather show the one before it.
pub(super) fn is_minor(call: Sysno) -> bool {
    use Sysno::*;
    [clock_gettime, gettimeofday, time, getrusage, getpid, gettid, rt_sigaction, rt_sigprocmask]
        .contains(&call)
        || [epoll_ctl, fcntl, ioctl, lseek, setsockopt, getsockname, getpeername].contains(&call)
}

#[rustfmt::skip]
pub(super) fn treatment(call: Sysno) -> Treatment {
    use Sysno::*;
    use Treatment::*;
    const HERE: i32 = AT_FDCWD;

    match call {
        // Memory. A mapping without a file is passed too.
        brk | munmap | mremap | mprotect | madvise | msync | arch_prctl | sigaltstack => Passed,
        mmap => Private(mappings::map_file),
        // Nothing is ever swapped out.
        mlock | mlock2 | munlock | mlockall | munlockall => Returns(0),
        get_mempolicy | set_mempolicy | mbind | membarrier | memfd_create | pkey_alloc => Fails(ENOSYS),

        // Reading and writing.
        read => Private(|c| io::read(c, &io::single(c), None)),
        write => Shared(|c| io::write(c, &io::single(c), None)),
        pread64 => Private(|c| io::read(c, &io::single(c), Some(c.args[3]))),
        pwrite64 => Shared(|c| io::write(c, &io::single(c), Some(c.args[3]))),
        readv => Private(|c| io::read(c, &io::vector(c)?, None)),
        writev => Shared(|c| io::write(c, &io::vector(c)?, None)),
        preadv => Private(|c| io::read(c, &io::vector(c)?, Some(c.args[3]))),
        pwritev => Shared(|c| io::write(c, &io::vector(c)?, Some(c.args[3]))),
        sendfile => Shared(io::send_file),
        preadv2 | pwritev2 | copy_file_range | splice | tee | vmsplice => Fails(ENOSYS),
        io_setup | io_uring_setup => Fails(ENOSYS),

        // Descriptors.
        close => Private(descriptors::close),
        close_range => Shared(descriptors::close_range),
        dup => Private(descriptors::duplicate),
        dup2 => Shared(|c| descriptors::duplicate_to(c, None)),
        dup3 => Shared(|c| descriptors::duplicate_to(c, Some(c.int(2)))),
        fcntl => Private(descriptors::control),
        ioctl => Private(descriptors::device_control),
        pipe => Shared(|c| descriptors::pipe(c, 0)),
        pipe2 => Shared(|c| descriptors::pipe(c, c.int(1))),
        eventfd => Shared(|c| descriptors::counter(c, 0)),
        eventfd2 => Shared(|c| descriptors::counter(c, c.int(1))),

        // Open files.
        open => Private(|c| files::open(c, HERE, c.args[0], c.int(1), c.args[2])),
        openat => Private(|c| files::open(c, c.int(0), c.args[1], c.int(2), c.args[3])),
        creat => Shared(|c| files::open(c, HERE, c.args[0], files::CREATE, c.args[1])),
        lseek => Private(files::seek),
        fsync | fdatasync => Shared(files::sync),
        sync | syncfs => Shared(files::sync_all),
        // They promise nothing about a power cut.
        sync_file_range | fadvise64 | readahead => Private(|c| c.file(0).map(|_| 0)),
        truncate => Shared(files::truncate),
        ftruncate => Shared(files::truncate_open),
        fallocate => Shared(files::allocate),
        flock => Shared(files::lock),
        openat2 | inotify_init | inotify_init1 | name_to_handle_at => Fails(ENOSYS),

        // Names.
        mkdir => Shared(|c| names::make_directory(c, HERE, c.args[0], c.args[1])),
        mkdirat => Shared(|c| names::make_directory(c, c.int(0), c.args[1], c.args[2])),
        unlink => Shared(|c| names::remove(c, HERE, c.args[0], 0)),
        rmdir => Shared(|c| names::remove(c, HERE, c.args[0], AT_REMOVEDIR)),
        unlinkat => Shared(|c| names::remove(c, c.int(0), c.args[1], c.int(2))),
        rename => Shared(|c| names::rename(c, (HERE, c.args[0]), (HERE, c.args[1]), 0)),
        renameat => Shared(|c| names::rename(c, (c.int(0), c.args[1]), (c.int(2), c.args[3]), 0)),
        renameat2 => Shared(|c| names::rename(c, (c.int(0), c.args[1]), (c.int(2), c.args[3]), c.int(4))),
        readlink => Private(|c| names::read_link(c, HERE, c.args[0], c.args[1], c.int(2))),
        readlinkat => Private(|c| names::read_link(c, c.int(0), c.args[1], c.args[2], c.int(3))),
        // Like FAT, the disk has no links and no special files.
        link | linkat | symlink | symlinkat | mknod | mknodat => Fails(EPERM),

        // Directories.
        getdents64 => Private(directories::list),
        getcwd => Private(directories::current),
        chdir => Private(directories::change),
        fchdir => Private(directories::change_to_open),

        // What is known of a file.
        stat => Private(|c| status::stat(c, HERE, c.args[0], c.args[1], 0)),
        lstat => Private(|c| status::stat(c, HERE, c.args[0], c.args[1], AT_SYMLINK_NOFOLLOW)),
        newfstatat => Private(|c| status::stat(c, c.int(0), c.args[1], c.args[2], c.int(3))),
        fstat => Private(status::stat_open),
        statx => Private(status::stat_extended),
        access => Private(|c| status::access(c, HERE, c.args[0], c.int(1), 0)),
        faccessat => Private(|c| status::access(c, c.int(0), c.args[1], c.int(2), 0)),
        faccessat2 => Private(|c| status::access(c, c.int(0), c.args[1], c.int(2), c.int(3))),
        statfs => Private(|c| c.place(HERE, c.args[0], true)?.existing().and_then(|_| status::file_system(c))),
        fstatfs => Private(|c| c.file(0).and_then(|_| status::file_system(c))),
        chmod => Shared(|c| status::set_mode(c, HERE, Some(c.args[0]), c.args[1])),
        fchmod => Shared(|c| status::set_mode(c, c.int(0), None, c.args[1])),
        fchmodat => Shared(|c| status::set_mode(c, c.int(0), Some(c.args[1]), c.args[2])),
        chown | lchown => Shared(|c| status::set_owner(c, HERE, Some(c.args[0]), [c.int(1), c.int(2)])),
        fchown => Shared(|c| status::set_owner(c, c.int(0), None, [c.int(1), c.int(2)])),
        fchownat => Shared(|c| status::set_owner(c, c.int(0), Some(c.args[1]), [c.int(2), c.int(3)])),
        utimensat => Shared(status::set_times),
        umask => Private(|c| Ok(c.process.umask.replace(c.args[0] as u32 & 0o777).into())),
        fchmodat2 => Fails(ENOSYS),
        getxattr | lgetxattr | fgetxattr | setxattr | lsetxattr | fsetxattr | listxattr | llistxattr
        | flistxattr | removexattr | lremovexattr | fremovexattr => Fails(EOPNOTSUPP),

        // Sockets.
        socket => Shared(sockets::open),
        socketpair => Shared(sockets::pair),
        bind => Shared(sockets::bind),
        listen => Shared(sockets::listen),
        accept => Shared(|c| sockets::accept(c, 0)),
        accept4 => Shared(|c| sockets::accept(c, c.int(3))),
        connect => Shared(sockets::connect),
        shutdown => Shared(sockets::shut_down),
        getsockname => Shared(sockets::own_address),
        getpeername => Shared(sockets::peer_address),
        getsockopt => Shared(socket_options::get),
        setsockopt => Shared(socket_options::set),
        sendto => Shared(messages::send_to),
        recvfrom => Shared(messages::receive_from),
        sendmsg => Shared(|c| messages::send_message(c, c.args[1], c.int(2))),
        recvmsg => Shared(|c| messages::receive_message(c, c.args[1], c.int(2))),
        sendmmsg => Shared(|c| messages::several(c, messages::send_message)),
        recvmmsg => Shared(|c| messages::several(c, messages::receive_message)),

        // Waiting for descriptors.
        poll => Shared(|c| polling::poll(c, clocks::after_milliseconds(c, c.int(2)))),
        ppoll => Shared(polling::poll_with_mask),
        select => Shared(|c| polling::select(c, clocks::MICROSECOND)),
        pselect6 => Shared(polling::select_with_mask),
        epoll_create => Shared(polling::create_with_size),
        epoll_create1 => Shared(|c| polling::create(c, c.int(0))),
        epoll_ctl => Shared(polling::control),
        epoll_wait => Shared(|c| polling::wait(c, clocks::after_milliseconds(c, c.int(3)))),
        epoll_pwait => Shared(|c| polling::wait_with_mask(c, clocks::after_milliseconds(c, c.int(3)))),
        epoll_pwait2 => Shared(|c| polling::wait_with_mask(c, clocks::after(c, c.args[3], clocks::NANOSECOND)?)),

        // Clocks and timers.
        clock_gettime => Shared(clocks::get_time),
        gettimeofday => Shared(clocks::time_of_day),
        time => Shared(clocks::seconds),
        clock_getres => Private(clocks::resolution),
        times => Shared(clocks::process_times),
        getrusage => Shared(clocks::usage),
        nanosleep => Shared(|c| clocks::sleep(c, libc::CLOCK_MONOTONIC, 0, c.args[0], c.args[1])),
        clock_nanosleep => Shared(|c| clocks::sleep(c, c.int(0), c.int(1), c.args[2], c.args[3])),
        alarm => Shared(timers::alarm),
        setitimer => Shared(timers::set_interval),
        getitimer => Shared(timers::get_interval),
        timer_create => Shared(timers::create),
        timer_settime => Shared(timers::set),
        timer_gettime => Shared(timers::get),
        timer_getoverrun => Shared(timers::overruns),
        timer_delete => Shared(timers::delete),
        timerfd_create => Shared(timers::create_file),
        timerfd_settime => Shared(timers::set_file),
        timerfd_gettime => Shared(timers::get_file),
        clock_settime | settimeofday => Fails(EPERM),

        // Threads and processes.
        clone => Shared(threads::start),
        exit => Shared(threads::exit),
        exit_group => Shared(threads::exit_process),
        set_tid_address => Private(threads::set_exit_futex),
        sched_yield => Shared(threads::yield_now),
        futex => Shared(futexes::operate),
        execve => Shared(exec::execute),
        wait4 | waitid => Fails(ECHILD),
        // The C library then uses `clone`. The others would have the real kernel write real ids.
        clone3 | rseq | set_robust_list | get_robust_list | futex_waitv | pidfd_open => Fails(ENOSYS),
        fork | vfork => Refused(threads::ONE_PROCESS),

        // Signals.
        rt_sigaction => Private(signals::set_action),
        rt_sigprocmask => Private(signals::set_mask),
        rt_sigreturn => Private(signals::return_from_handler),
        rt_sigpending => Shared(signals::pending),
        rt_sigsuspend => Shared(signals::suspend),
        rt_sigtimedwait => Shared(signals::wait),
        pause => Shared(signals::pause),
        kill => Shared(signals::send),
        tkill => Shared(|c| signals::send_to_thread(c, c.process.id as i32, c.int(0), c.int(1))),
        tgkill => Shared(|c| signals::send_to_thread(c, c.int(0), c.int(1), c.int(2))),
        rt_sigqueueinfo => Shared(signals::queue),
        signalfd => Shared(|c| signals::open_file(c, 0)),
        signalfd4 => Shared(|c| signals::open_file(c, c.int(3))),

        // The process and its machine.
        getrandom => Private(identity::random),
        getpid | getpgrp | getpgid | getsid => Private(|c| Ok(c.process.id.into())),
        gettid => Private(|c| Ok(c.thread.id.into())),
        getppid => Returns(1),
        getuid | geteuid | getgid | getegid => Returns(USER),
        capget => Private(identity::capabilities),
        getresuid | getresgid => Private(identity::all_ids),
        setuid | setgid => Private(|c| identity::set_ids(c, 1)),
        setreuid | setregid => Private(|c| identity::set_ids(c, 2)),
        setresuid | setresgid => Private(|c| identity::set_ids(c, 3)),
        // It has no further groups, leads its session, and is scheduled by the seed alone.
        getgroups | setpgid | setpriority | sched_setaffinity | sched_getscheduler
        | sched_get_priority_min | sched_get_priority_max => Returns(0),
        getpriority => Returns(20),
        setsid | setgroups | capset | chroot | sethostname | sched_setscheduler | sched_setparam => Fails(EPERM),
        sched_getparam => Private(|c| c.memory.write(c.args[1], 0_i32).map(|()| 0)),
        sched_getaffinity => Private(identity::processors),
        getcpu => Private(identity::processor),
        uname => Private(identity::system_name),
        sysinfo => Shared(identity::system_information),
        prctl => Private(identity::control),
        getrlimit => Private(|c| identity::limit(c, c.args[0], 0, c.args[1])),
        setrlimit => Private(|c| identity::limit(c, c.args[0], c.args[1], 0)),
        prlimit64 => Private(|c| identity::limit(c, c.args[1], c.args[2], c.args[3])),

        _ => UNKNOWN,
    }
}

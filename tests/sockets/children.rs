//! Child processes.

use std::io::{self, Read};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::time::Duration;
use std::{fs, iter, mem, ptr};

use cokern::inspect::State;
use cokern::{Cx, Error};
use cokern_os::process::{Command, Stdio};
use cokern_os::sync::Caller;
use cokern_os::{FdExt, Runtime};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::harness::{
    LinuxPoller, MOMENT, PATIENCE, Scratch, assert_idle, bytes, open_descriptors, pair,
};

suite! {
    linux settings_reach_the_child_and_its_status_comes_back,
    linux default_streams_depend_on_each_call,
    linux megabytes_on_both_outputs_do_not_deadlock,
    linux pipes_park_and_can_join_two_children,
    linux a_wait_is_idle_and_can_be_repeated_after_a_timeout,
    linux giving_up_kills_and_reaps_though_a_grandchild_has_the_pipes,
    linux a_dropped_child_is_reaped,
    linux no_signal_is_blocked_or_ignored_in_a_child,
    linux a_child_has_only_three_blocking_descriptors,
    linux a_child_that_ends_with_its_parent_outlives_idle_helpers,
    linux a_missing_program_is_not_found,
    linux without_a_spare_descriptor_no_child_is_lost,
    linux writing_to_a_dead_child_is_an_error,
    linux two_thousand_children_share_a_few_threads,
    native a_pinned_core_starts_unpinned_children_and_a_shutdown_kills_them(poller),
}

fn shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", script]);
    command
}

/// Runs until its input ends.
fn cat() -> Command {
    let mut command = Command::new("cat");
    command.stdin(Stdio::piped());
    command
}

fn printed(cx: &Cx, command: &mut Command) -> String {
    let output = command.output(cx).unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// Zombies count. Each test has a process of its own.
fn has_children() -> bool {
    let flags = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
    // SAFETY: all zeros is a valid `siginfo_t`.
    unsafe { libc::waitid(libc::P_ALL, 0, &mut mem::zeroed(), flags) == 0 }
}

fn waiting_for_children(cx: &Cx) -> usize {
    let waits = |state| matches!(state, State::Suspended(wait) if wait.operation == "Child::wait");
    cx.tasks().filter(|task| waits(task.state)).count()
}

fn until(cx: &Cx, condition: impl Fn() -> bool) {
    while !condition() {
        cx.sleep(MOMENT).unwrap();
    }
}

fn settings_reach_the_child_and_its_status_comes_back(cx: &Cx) {
    let mut command = shell(r#"echo "$0 $A$B$C $PWD"; echo oops >&2; exit 3"#);
    command.arg("name").env("A", "a").envs([("B", "b"), ("C", "c")]).env_remove("B");
    let output = command.current_dir("/proc").output(cx).unwrap();
    assert_eq!((&*output.stdout, &*output.stderr), (&b"name ac /proc\n"[..], &b"oops\n"[..]));
    assert_eq!(output.status.code(), Some(3));
    assert_eq!(shell("kill $$").status(cx).unwrap().signal(), Some(libc::SIGTERM));
    assert!(!has_children());
}

fn default_streams_depend_on_each_call(cx: &Cx) {
    let mut command = shell("[ -z $0 ] || readlink /proc/$$/fd/0");
    assert_eq!(printed(cx, &mut command), "/dev/null\n");
    let mut child = command.arg("").spawn(cx).unwrap();
    assert!(child.stdin.is_none() && child.stdout.is_none() && child.stderr.is_none());
    assert!(child.wait(cx).unwrap().success());
    assert_eq!(printed(cx, shell("echo lost").stdout(Stdio::null())), "");
}

fn megabytes_on_both_outputs_do_not_deadlock(cx: &Cx) {
    let script = "for i in 1 2; do head -c 3000000 /dev/zero >&2; head -c 2000000 /dev/zero; done";
    let output = shell(script).output(cx).unwrap();
    assert_eq!((output.stdout.len(), output.stderr.len()), (4_000_000, 6_000_000));
}

fn pipes_park_and_can_join_two_children(cx: &Cx) {
    let mut first = cat().stdout(Stdio::piped()).spawn(cx).unwrap();
    let between = first.stdout.take().unwrap().into_std().unwrap();
    let second = cat().stdin(between).stdout(Stdio::piped()).spawn(cx).unwrap();
    let input = first.stdin.take().unwrap();
    let writer = cx.spawn(move |_| input.write_all(&bytes(0, 0..1 << 20))).unwrap();
    let output = second.wait_with_output(cx).unwrap();
    assert!(output.status.success() && output.stdout == bytes(0, 0..1 << 20));
    assert!(writer.join(cx).unwrap().is_ok() && first.wait(cx).unwrap().success());
}

fn a_wait_is_idle_and_can_be_repeated_after_a_timeout(cx: &Cx) {
    let mut child = cat().spawn(cx).unwrap();
    let _input = child.stdin.take();
    cx.scope(|scope| {
        let waiter = scope.spawn(|cx| child.wait(cx)).unwrap();
        assert_idle(cx);
        assert_eq!(waiting_for_children(cx), 1);
        // Polling in place of a pidfd would run the task every 50 ms.
        let switches = cx.counters().switches;
        cx.sleep(MOMENT * 50).unwrap();
        assert!(cx.counters().switches - switches < 4);
        waiter.cancel();
        assert_eq!(waiter.join(cx).unwrap(), Err(Error::Cancelled));
    });
    assert_eq!(cx.timeout(MOMENT, || child.wait(cx)), Err(Error::TimedOut));
    assert_eq!(child.try_wait(), Ok(None));
    child.kill().unwrap();
    let status = child.wait(cx).unwrap();
    assert_eq!(status.signal(), Some(libc::SIGKILL));
    assert_eq!(
        (child.kill(), child.try_wait(), child.wait(cx)),
        (Ok(()), Ok(Some(status)), Ok(status))
    );
}

fn giving_up_kills_and_reaps_though_a_grandchild_has_the_pipes(cx: &Cx) {
    let calls: [fn(&mut Command, &Cx) -> cokern::Result<()>; 2] =
        [|command, cx| command.output(cx).map(drop), |command, cx| command.status(cx).map(drop)];
    for call in calls {
        // The grandchild ends with its input, at the end of this round.
        let ((input, _writer), started) = (io::pipe().unwrap(), Scratch::new());
        let mut command = shell("exec 3<&0; cat <&3 & : >$0; wait");
        command.arg(&started.0).stdin(input);
        cx.scope(|scope| {
            let task = scope.spawn(|cx| call(&mut command, cx)).unwrap();
            until(cx, || started.0.exists());
            task.cancel();
            assert_eq!(task.join(cx).unwrap(), Err(Error::Cancelled));
        });
        assert!(!has_children());
        assert_eq!(cx.timeout(MOMENT * 10, || call(&mut command, cx)), Err(Error::TimedOut));
        assert!(!has_children());
    }
}

fn a_dropped_child_is_reaped(cx: &Cx) {
    for kill_on_drop in [false, true] {
        let mut child = cat().stdout(Stdio::piped()).kill_on_drop(kill_on_drop).spawn(cx).unwrap();
        let (input, output) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
        drop(child);
        if !kill_on_drop {
            cx.sleep(MOMENT).unwrap();
            input.write_all(b"x").unwrap();
            assert_eq!(output.read(&mut [0]), Ok(1));
            input.close();
        }
        until(cx, || !has_children());
    }
}

fn no_signal_is_blocked_or_ignored_in_a_child(cx: &Cx) {
    let assert_clean = || {
        let text = printed(cx, Command::new("grep").args(["^Sig[BI]", "/proc/self/status"]));
        let set = |line: &str| u64::from_str_radix(line.split_once('\t').unwrap().1, 16).unwrap();
        // Signals 32 and 33 are glibc's own, and its `posix_spawn` ignores them.
        assert!(text.lines().map(|line| set(line) & !(3 << 31)).eq([0, 0]), "{text}");
    };
    assert_clean();
    // SAFETY: the set is valid, and no handler is installed.
    unsafe {
        libc::signal(libc::SIGHUP, libc::SIG_IGN);
        assert_clean();
        libc::signal(libc::SIGHUP, libc::SIG_DFL);
        let mut set = mem::zeroed();
        libc::sigaddset(&mut set, libc::SIGTERM);
        libc::pthread_sigmask(libc::SIG_BLOCK, &set, ptr::null_mut());
        assert_clean();
    }
}

fn a_child_has_only_three_blocking_descriptors(cx: &Cx) {
    let list = "ls /proc/$$/fd; true";
    // Whatever this process was started with is passed on.
    let mut plain = std::process::Command::new("sh");
    let inherited = plain.args(["-c", list]).output().unwrap().stdout;
    let inherited = String::from_utf8(inherited).unwrap();
    let is_ours = |fd: &str| {
        let target = fs::read_link(Path::new("/proc/self/fd").join(fd));
        target.is_ok_and(|target| target.to_string_lossy().starts_with("anon_inode"))
    };
    assert!(!inherited.lines().any(is_ours), "{inherited}");
    let (_sockets, mut other) = (pair(cx), cat().stdout(Stdio::piped()).spawn(cx).unwrap());
    assert_eq!(printed(cx, &mut shell(list)), inherited);

    let mut command = shell("grep -h ^flags /proc/$$/fdinfo/[012]; true");
    let text = printed(cx, command.stdin(Stdio::piped()));
    assert_eq!(text, "flags:\t00\nflags:\t01\nflags:\t01\n");
    assert!(other.wait(cx).unwrap().success());
}

fn a_child_that_ends_with_its_parent_outlives_idle_helpers(cx: &Cx) {
    cokern_os::blocking::set_idle_timeout(Duration::ZERO);
    let mut command = shell("sleep 0.2");
    let end_with_parent = || {
        // SAFETY: it takes no pointer.
        unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) };
        Ok(())
    };
    // SAFETY: the closure makes one system call.
    unsafe { command.pre_exec(end_with_parent) };
    assert!(command.status(cx).unwrap().success());
}

fn a_missing_program_is_not_found(cx: &Cx) {
    let before = open_descriptors();
    let error = Command::new("/no/such/program").output(cx).unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::NotFound);
    assert_eq!(Command::new("true").arg("\0").status(cx), Err(Error::InvalidInput));
    assert!(!has_children() && open_descriptors() == before);
}

fn without_a_spare_descriptor_no_child_is_lost(cx: &Cx) {
    let mut child = cat().spawn(cx).unwrap();
    let _input = child.stdin.take();
    setrlimit(Resource::Nofile, Rlimit { current: Some(64), ..getrlimit(Resource::Nofile) })
        .unwrap();
    let mut fillers = Vec::from_iter(iter::from_fn(|| fs::File::open("/dev/null").ok()));
    assert_eq!(cx.timeout(MOMENT, || child.wait(cx)), Err(Error::TimedOut));
    child.kill().unwrap();
    assert_eq!(child.wait(cx).unwrap().signal(), Some(libc::SIGKILL));
    // With one more descriptor each time, it fails at each step of a start in turn.
    while let Err(error) = Command::new("true").output(cx) {
        assert_eq!((error, has_children()), (Error::Os(libc::EMFILE), false));
        fillers.pop().unwrap();
    }
}

fn writing_to_a_dead_child_is_an_error(cx: &Cx) {
    // SAFETY: no handler is installed.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
    let mut child = Command::new("true").stdin(Stdio::piped()).spawn(cx).unwrap();
    let input = child.stdin.take().unwrap();
    child.wait(cx).unwrap();
    assert_eq!(input.write_all(b"x"), Err(Error::BrokenPipe));
}

fn two_thousand_children_share_a_few_threads(cx: &Cx) {
    const CHILDREN: usize = 2_000;
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let (before, (input, writer)) = (open_descriptors(), io::pipe().unwrap());
    let tasks = Vec::from_iter((0..CHILDREN).map(|_| {
        let input = input.try_clone().unwrap();
        cx.spawn(|cx| {
            let mut child = Command::new("cat").stdin(input).spawn(cx)?;
            child.wait(cx)
        })
    }));
    until(cx, || {
        cx.sleep(MOMENT * 20).unwrap();
        waiting_for_children(cx) == CHILDREN
    });
    assert!(fs::read_dir("/proc/self/task").unwrap().count() < 16);
    drop((input, writer));
    assert!(tasks.into_iter().all(|task| task.unwrap().join(cx).unwrap().unwrap().success()));
    assert!(!has_children() && open_descriptors() == before);
}

fn a_pinned_core_starts_unpinned_children_and_a_shutdown_kills_them<P: LinuxPoller>(
    poller: fn() -> P,
) {
    let runtime = Runtime::builder().cores(2).pin(true).start(move || Ok::<_, Error>(poller()));
    let (runtime, caller) = (runtime.unwrap(), Caller::thread_for(PATIENCE));
    let processors = |cx: &Cx| printed(cx, &mut shell("grep Cpus_allowed_list /proc/self/status"));
    let processors = runtime.spawn(processors).unwrap().join(caller).unwrap();
    let mut own = String::new();
    fs::File::open("/proc/self/status").unwrap().read_to_string(&mut own).unwrap();
    assert!(own.contains(&processors), "{processors}");

    let job = runtime.spawn(|cx| Command::new("sleep").arg("300").output(cx)).unwrap();
    while !has_children() {
        std::thread::sleep(Duration::from_millis(1));
    }
    runtime.shutdown(PATIENCE).unwrap();
    assert_eq!((job.join(caller).unwrap(), has_children()), (Err(Error::Cancelled), false));
}

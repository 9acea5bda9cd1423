//! The ways in which a connection ends: shutdown, close, reset, crash and partition.

use std::cell::RefCell;
use std::os::fd::{AsFd, AsRawFd};
use std::process::Command;
use std::time::Duration;

use cokern::net::{Shutdown, TcpListener, TcpStream};
use cokern::{Cx, Result};
use cokern_epoll::Epoll;
use cokern_mock::{Faults, Sim, Simulation};
use cokern_os::FdExt;
use cokern_os::unix::UnixStream;
use fastrand::Rng;

use super::difference;
use crate::harness::{alone, bytes, pair, run};

const HOSTS: [&str; 2] = ["a", "b"];

/// Each is done to one of the two ends.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    Write(usize),
    Read(usize),
    Shutdown(Shutdown),
    HasPeer,
    Close,
    Reset,
    Crash,
    /// Nothing reaches this end any more.
    Cut,
    /// Both ends are reached again.
    Heal,
}

type Step = (usize, Action);

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Unix,
    Tcp,
    PartitionedTcp,
}

fn script(seed: u64, kind: Kind) -> Vec<Step> {
    let (mut rng, mut script) = (Rng::with_seed(seed), Vec::new());
    let (mut is_open, mut is_cut, mut heals) = ([true; 2], [false; 2], 0);
    while script.len() < 14 && is_open != [false; 2] {
        let end = rng.usize(..2);
        let action = match rng.u8(..if kind == Kind::PartitionedTcp { 22 } else { 17 }) {
            0..5 => Action::Write(rng.usize(1..40)),
            5..11 => Action::Read(rng.usize(1..40)),
            11..13 => Action::Shutdown(
                rng.choice([Shutdown::Read, Shutdown::Write, Shutdown::Both]).unwrap(),
            ),
            13 => Action::HasPeer,
            14 => Action::Close,
            15 if kind != Kind::Unix => Action::Reset,
            16 if kind != Kind::Unix => Action::Crash,
            17..20 if heals < 1 => Action::Cut,
            // If both ends had something to resend, their timers would race.
            20.. if is_cut[0] != is_cut[1] => Action::Heal,
            _ => continue,
        };
        let ends = matches!(action, Action::Close | Action::Reset | Action::Crash);
        // On Linux a cut is a filter on the socket, which cannot be lifted once that is closed.
        if !is_open[end] || ends && is_cut[end] {
            continue;
        }
        is_open[end] = !ends;
        is_cut[end] |= action == Action::Cut;
        if action == Action::Heal {
            (is_cut, heals) = ([false; 2], heals + 1);
        }
        script.push((end, action));
    }
    script
}

enum Stream {
    Tcp(TcpStream),
    Unix(UnixStream),
}

macro_rules! on_either {
    ($stream:expr, $name:ident => $call:expr) => {
        match $stream {
            Stream::Tcp($name) => $call,
            Stream::Unix($name) => $call,
        }
    };
}

/// Does an action that is the same call everywhere.
fn call(end: &mut Option<Stream>, action: Action) -> Result<String> {
    let (stream, mut buffer) = (end.as_ref().unwrap(), [0; 40]);
    match (action, stream) {
        (Action::Write(count), _) => {
            return on_either!(stream, it => it.try_write(&bytes(count, 0..count)))
                .map(|count| count.to_string());
        }
        (Action::Read(count), _) => {
            let count = on_either!(stream, it => it.try_read(&mut buffer[..count]))?;
            return Ok(format!("{:?}", &buffer[..count]));
        }
        (Action::Shutdown(how), _) => on_either!(stream, it => it.shutdown(how))?,
        (Action::HasPeer, _) => on_either!(stream, it => it.peer_addr().map(drop))?,
        (Action::Reset, Stream::Tcp(stream)) => stream.set_reset_on_close(true)?,
        _ => {}
    }
    end.take_if(|_| matches!(action, Action::Close | Action::Reset));
    Ok(String::new())
}

fn connect_hosts(sim: &Sim, kind: Kind) -> [Stream; 2] {
    if kind == Kind::Unix {
        let ends: [_; 2] = sim.join(sim.host("a", UnixStream::pair)).unwrap().into();
        return ends.map(Stream::Unix);
    }
    let a = sim.host("a", |cx| Ok(TcpListener::bind(cx, "0.0.0.0:1")?.accept()?.0));
    let b = sim.host("b", |cx| TcpStream::connect(cx, "a:1"));
    [a, b].map(|host| Stream::Tcp(sim.join(host).unwrap()))
}

fn simulate(script: &[Step], kind: Kind) -> Vec<String> {
    let outcomes = RefCell::new(Vec::new());
    Simulation::new().runs(1).faults(Faults::none()).check(|sim| {
        let mut ends = connect_hosts(sim, kind).map(Some);
        for &(end, action) in script {
            let outcome = call(&mut ends[end], action);
            match action {
                Action::Crash => sim.crash(HOSTS[end]),
                Action::Cut => sim.partition_one_way(HOSTS[1 - end], HOSTS[end]),
                Action::Heal => sim.heal("a", "b"),
                _ => {}
            }
            outcomes.borrow_mut().push(format!("{outcome:?}"));
            sim.sleep(Duration::from_secs(1));
        }
    });
    outcomes.into_inner()
}

/// Has Linux drop all packets for a socket, or none.
fn filter(stream: &Stream, drops: bool) {
    let accepted_bytes = if drops { 0 } else { u32::MAX };
    let mut only = libc::sock_filter {
        code: (libc::BPF_RET | libc::BPF_K) as u16,
        jt: 0,
        jf: 0,
        k: accepted_bytes,
    };
    let (program, fd) =
        (libc::sock_fprog { len: 1, filter: &raw mut only }, on_either!(stream, it => it.as_fd()));
    let (level, size) = (libc::SOL_SOCKET, size_of_val(&program) as u32);
    // SAFETY: the program is valid for the call.
    let status = unsafe {
        libc::setsockopt(
            fd.as_raw_fd(),
            level,
            libc::SO_ATTACH_FILTER,
            (&raw const program).cast(),
            size,
        )
    };
    assert_eq!(status, 0);
}

/// Makes a process the socket's only owner, and kills that.
fn crash(stream: Stream) {
    let fd = on_either!(stream, it => it.into_fd()).unwrap();
    let mut owner = Command::new("sleep").arg("60").stdin(fd).spawn().unwrap();
    owner.kill().and_then(|()| owner.wait()).unwrap();
}

/// Waits for `pause` after each step.
fn play(cx: &Cx, script: &[Step], kind: Kind, pause: Duration) -> Vec<String> {
    let mut ends = match kind {
        Kind::Unix => <[_; 2]>::from(UnixStream::pair(cx).unwrap()).map(Stream::Unix),
        _ => <[_; 2]>::from(pair(cx))
            .map(|end| end.set_nodelay(true).map(|()| Stream::Tcp(end)).unwrap()),
    }
    .map(Some);
    let perform = |&(end, action): &Step| {
        let outcome = call(&mut ends[end], action);
        match action {
            Action::Crash => crash(ends[end].take().unwrap()),
            Action::Cut => filter(ends[end].as_ref().unwrap(), true),
            Action::Heal => ends.iter().flatten().for_each(|end| filter(end, false)),
            _ => {}
        }
        // Linux resends after 200 ms, and then after twice as long each time.
        cx.sleep(if action == Action::Heal {
            Duration::from_millis(900) + 20 * pause
        } else {
            pause
        })
        .unwrap();
        format!("{outcome:?}")
    };
    script.iter().map(perform).collect()
}

fn compare(path: &str, kind: Kind, seeds: u64) {
    // Loopback nearly always delivers within the call. A script that differs is tried again more slowly.
    let check = move |cx: &Cx, seed| {
        let script = script(seed, kind);
        let (simulated, mut text) = (simulate(&script, kind), None);
        for pause in [0, 2, 20, 200].map(Duration::from_millis) {
            text = Some(difference(seed, &script, &play(cx, &script, kind, pause), &simulated)?);
        }
        text
    };
    let all = move |cx: &Cx| {
        let share = |first: u64| {
            cx.spawn(move |cx| (first..seeds).step_by(200).find_map(|seed| check(cx, seed)))
                .unwrap()
        };
        let shares = Vec::from_iter((0..200).map(share));
        let differences =
            Vec::from_iter(shares.into_iter().filter_map(|share| share.join(cx).unwrap()));
        assert!(differences.is_empty(), "{}", differences.join("\n"));
    };
    alone(&format!("{}::{path}", module_path!()), || run(|| Epoll::new().unwrap(), all));
}

#[test]
fn tcp_scripts_give_the_same() {
    compare("tcp_scripts_give_the_same", Kind::Tcp, 1_000);
}

#[test]
fn tcp_scripts_with_partitions_give_the_same() {
    compare("tcp_scripts_with_partitions_give_the_same", Kind::PartitionedTcp, 400);
}

#[test]
fn unix_scripts_give_the_same() {
    compare("unix_scripts_give_the_same", Kind::Unix, 1_000);
}

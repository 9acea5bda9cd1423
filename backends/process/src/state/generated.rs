//! The files that describe the machine, which the simulator makes up in place of the real ones.

use std::fmt::Write;
use std::path::Path;

use super::overlay::Entry;
use super::process::{MEMORY, PROCESSORS, Process, USER};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Device {
    Null,
    Zero,
    Full,
    Random,
}

/// Nothing real shows below these.
const HIDDEN: [&str; 3] = ["/dev", "/proc", "/sys"];
const DIRECTORIES: [&str; 7] = [
    "/dev/shm",
    "/proc/self/fd",
    "/proc/sys/net/core",
    "/proc/sys/vm",
    "/sys/devices/system/cpu",
    "/etc",
    "/tmp",
];

/// `None` if the real machine decides what is at `path`.
pub(super) fn find(process: &Process, path: &Path) -> Option<Entry> {
    let text = |text: &str| Entry::Generated(text.into());
    let name = path.to_str().unwrap_or_default();
    Some(match name {
        "/dev/null" => Entry::Device(Device::Null),
        "/dev/zero" => Entry::Device(Device::Zero),
        "/dev/full" => Entry::Device(Device::Full),
        "/dev/random" | "/dev/urandom" => Entry::Device(Device::Random),
        "/dev/fd" => Entry::Link("/proc/self/fd".into()),
        "/dev/stdin" => Entry::Descriptor(0),
        "/dev/stdout" => Entry::Descriptor(1),
        "/dev/stderr" => Entry::Descriptor(2),

        "/etc/hosts" => text(&hosts(process)),
        "/etc/hostname" => text(&format!("{}\n", process.host.name())),
        "/etc/host.conf" => text("multi on\n"),
        // IPv4 comes first, as it does for the simulator's own tasks.
        "/etc/gai.conf" => text("precedence ::ffff:0:0/96 100\n"),
        "/etc/nsswitch.conf" => {
            text("hosts: files\npasswd: files\ngroup: files\nservices: files\n")
        }
        "/etc/resolv.conf" => text(""),
        "/etc/passwd" => {
            text(&format!("root:x:0:0::/root:/bin/sh\nuser:x:{USER}:{USER}::/:/bin/sh\n"))
        }
        "/etc/group" => text(&format!("root:x:0:\nuser:x:{USER}:\n")),
        "/etc/localtime" | "/etc/timezone" | "/etc/machine-id" => Entry::Missing,

        "/proc/self/exe" => Entry::Link(process.executable.borrow().clone()),
        "/proc/self/cwd" => Entry::Link(process.directory.borrow().clone()),
        // The C library finds the first thread's stack there.
        "/proc/self/maps" => std::fs::read(format!("/proc/{}/maps", process.tracee.id()))
            .map_or(Entry::Missing, Entry::Generated),
        "/proc/meminfo" => text(&String::from_iter(
            ["MemTotal", "MemFree", "MemAvailable"]
                .map(|key| format!("{key}: {} kB\n", MEMORY >> 10)),
        )),
        "/proc/sys/net/core/somaxconn" => text("4096\n"),
        "/proc/sys/vm/overcommit_memory" => text("1\n"),
        "/sys/devices/system/cpu/online" | "/sys/devices/system/cpu/possible" => {
            text(&format!("0-{}\n", PROCESSORS - 1))
        }

        _ if DIRECTORIES.iter().any(|known| Path::new(known).starts_with(path)) => Entry::Directory,
        _ if !HIDDEN.iter().any(|hidden| path.starts_with(hidden)) => return None,
        _ if name == format!("/proc/{}", process.id) => Entry::Link("self".into()),
        _ => match name.strip_prefix("/proc/self/fd/").and_then(|number| number.parse().ok()) {
            Some(number) if process.file(number).is_ok() => Entry::Descriptor(number),
            _ => Entry::Missing,
        },
    })
}

/// The names in a directory that hides the real one, or `None` if it hides none.
pub(super) fn list(process: &Process, path: &Path) -> Option<Vec<String>> {
    let names = |names: &str| names.split(' ').map(String::from).collect();
    Some(match path.to_str().unwrap_or_default() {
        "/dev" => names("fd full null random shm stderr stdin stdout urandom zero"),
        "/proc" => names("meminfo self sys"),
        "/proc/self" => names("cwd exe fd maps"),
        "/proc/self/fd" => {
            process.descriptors.borrow().iter().map(|(number, _)| number.to_string()).collect()
        }
        _ if HIDDEN.iter().any(|hidden| path.starts_with(hidden)) => Vec::new(),
        _ => return None,
    })
}

fn hosts(process: &Process) -> String {
    let mut text = String::from("127.0.0.1 localhost\n::1 localhost\n");
    for (name, addresses) in process.host.all_hosts() {
        addresses.iter().for_each(|address| _ = writeln!(text, "{address} {name}"));
    }
    text
}

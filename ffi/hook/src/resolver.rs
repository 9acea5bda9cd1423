//! Name resolution. glibc's resolver makes its system calls internally, where no hook sees them, so
//! it runs on a helper thread.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ffi::{CStr, c_char, c_int, c_ulong, c_void};
use core::mem::ManuallyDrop;
use core::ptr;
use std::net::IpAddr;

use cokern_ffi::status::Errno;
use libc::{addrinfo, hostent, sockaddr, socklen_t};

use crate::interpose::{errno, hooked, interpose, only_if, set_errno};

type Text = *const c_char;
type State = *mut c_void;
type Found = *mut *mut hostent;

/// The `h_errno` that says to look at `errno`.
const NETDB_INTERNAL: c_int = -1;

interpose! {
    fn getaddrinfo(host: Text, service: Text, hints: *const addrinfo, found: *mut *mut addrinfo) -> c_int = |real| {
        only_if(!host.is_null() && hints.as_ref().is_none_or(|hints| hints.ai_flags & libc::AI_NUMERICHOST == 0))?;
        only_if(!CStr::from_ptr(host).to_str().is_ok_and(|host| host.parse::<IpAddr>().is_ok()))?;
        resolve("getaddrinfo", real, |_| libc::EAI_SYSTEM)
    };
    fn getnameinfo(address: *const sockaddr, size: socklen_t, host: *mut c_char, host_room: socklen_t, service: *mut c_char, service_room: socklen_t, flags: c_int) -> c_int = |real| {
        only_if(!host.is_null() && flags & libc::NI_NUMERICHOST == 0)?;
        resolve("getnameinfo", real, |_| libc::EAI_SYSTEM)
    };

    fn gethostbyname_r(host: Text, entry: *mut hostent, buffer: *mut c_char, room: usize, found: Found, why: *mut c_int) -> c_int =
        |real| resolve("gethostbyname", real, |code| not_found(found, why, code));
    fn gethostbyname2_r(host: Text, family: c_int, entry: *mut hostent, buffer: *mut c_char, room: usize, found: Found, why: *mut c_int) -> c_int =
        |real| resolve("gethostbyname", real, |code| not_found(found, why, code));
    fn gethostbyaddr_r(address: *const c_void, size: socklen_t, family: c_int, entry: *mut hostent, buffer: *mut c_char, room: usize, found: Found, why: *mut c_int) -> c_int =
        |real| resolve("gethostbyaddr", real, |code| not_found(found, why, code));

    fn gethostbyname(host: Text) -> *mut hostent =
        |_| find_host("gethostbyname", 0, |entry, buffer, room, found, why| gethostbyname_r(host, entry, buffer, room, found, why));
    fn gethostbyname2(host: Text, family: c_int) -> *mut hostent =
        |_| find_host("gethostbyname", 1, |entry, buffer, room, found, why| gethostbyname2_r(host, family, entry, buffer, room, found, why));
    fn gethostbyaddr(address: *const c_void, size: socklen_t, family: c_int) -> *mut hostent =
        |_| find_host("gethostbyaddr", 2, |entry, buffer, room, found, why| gethostbyaddr_r(address, size, family, entry, buffer, room, found, why));

    fn res_query, __res_query(name: Text, class: c_int, kind: c_int, answer: *mut u8, room: c_int) -> c_int = |real| resolve("res_query", real, |_| -1);
    fn res_search, __res_search(name: Text, class: c_int, kind: c_int, answer: *mut u8, room: c_int) -> c_int = |real| resolve("res_search", real, |_| -1);
    fn res_querydomain, __res_querydomain(name: Text, domain: Text, class: c_int, kind: c_int, answer: *mut u8, room: c_int) -> c_int =
        |real| resolve("res_query", real, |_| -1);
    fn res_send, __res_send(query: *const u8, length: c_int, answer: *mut u8, room: c_int) -> c_int = |real| resolve("res_send", real, |_| -1);

    fn res_nquery, __res_nquery(state: State, name: Text, class: c_int, kind: c_int, answer: *mut u8, room: c_int) -> c_int =
        |real| resolve("res_query", real, |_| -1);
    fn res_nsearch, __res_nsearch(state: State, name: Text, class: c_int, kind: c_int, answer: *mut u8, room: c_int) -> c_int =
        |real| resolve("res_search", real, |_| -1);
    fn res_nquerydomain, __res_nquerydomain(state: State, name: Text, domain: Text, class: c_int, kind: c_int, answer: *mut u8, room: c_int) -> c_int =
        |real| resolve("res_query", real, |_| -1);
    fn res_nsend, __res_nsend(state: State, query: *const u8, length: c_int, answer: *mut u8, room: c_int) -> c_int =
        |real| resolve("res_send", real, |_| -1);
}

/// The first fields of a thread's `_res`, which are the settings that programs change.
#[derive(Clone, Copy)]
#[repr(C)]
struct Settings {
    retransmit_seconds: c_int,
    retries: c_int,
    options: c_ulong,
    server_count: c_int,
    servers: [libc::sockaddr_in; 3],
}

const RES_INIT: c_ulong = 1;

unsafe extern "C" {
    safe fn __h_errno_location() -> *mut c_int;
    safe fn __res_state() -> *mut Settings;
    safe fn __res_init() -> c_int;
}

/// Runs `lookup` on a helper thread, with the caller's resolver settings, and copies `errno` and
/// `h_errno` both ways. If it cannot run, `failed` makes the result from the error.
unsafe fn resolve<T>(
    name: &'static str,
    lookup: impl FnOnce() -> T,
    failed: impl FnOnce(c_int) -> T,
) -> Option<T> {
    // SAFETY: each thread uses its own `_res` and `h_errno`. Lookups are safe on any thread.
    unsafe {
        let errors = || (errno(), *__h_errno_location());
        let set_errors = |(code, why)| {
            set_errno(code);
            *__h_errno_location() = why;
        };
        let (before, settings) =
            (errors(), Some(*__res_state()).filter(|own| own.options & RES_INIT != 0));
        let on_helper = || {
            if let Some(settings) = settings {
                __res_init();
                *__res_state() = settings;
            }
            set_errors(before);
            let outcome = (lookup(), errors());
            if settings.is_some() {
                __res_init();
            }
            outcome
        };
        let outcome = hooked(name, |call| call.offload(on_helper))?;
        let (value, after) =
            outcome.unwrap_or_else(|Errno(code)| (failed(code), (code, NETDB_INTERNAL)));
        set_errors(after);
        Some(value)
    }
}

unsafe fn not_found(found: Found, why: *mut c_int, code: c_int) -> c_int {
    // SAFETY: the contract of `gethostbyname_r`.
    unsafe { (*found, *why) = (ptr::null_mut(), NETDB_INTERNAL) };
    code
}

/// A lookup for which libc returns static memory. Helper threads would race for that, so this uses
/// the `_r` form with memory of its own. The result stays valid until this thread's next lookup
/// with the same `slot` returns.
unsafe fn find_host(
    name: &'static str,
    slot: usize,
    lookup: impl Fn(*mut hostent, *mut c_char, usize, Found, *mut c_int) -> c_int,
) -> Option<*mut hostent> {
    thread_local!(static LATEST: [Cell<Vec<hostent>>; 3] = const { [const { Cell::new(Vec::new()) }; 3] });
    let with_room = || {
        // One allocation holds the `hostent`, followed by the buffer for its strings.
        let (mut memory, mut found) = (Vec::<hostent>::with_capacity(64), ptr::null_mut());
        loop {
            let (entry, room) =
                (memory.as_mut_ptr(), (memory.capacity() - 1) * size_of::<hostent>());
            if lookup(entry, entry.wrapping_add(1).cast(), room, &mut found, __h_errno_location())
                != libc::ERANGE
            {
                return (found, memory);
            }
            memory.reserve(2 * memory.capacity());
        }
    };
    // SAFETY: the contract of the lookup.
    let (found, memory) = unsafe { resolve(name, with_room, |_| (ptr::null_mut(), Vec::new())) }?;
    // In an exit handler the thread-local variable is already destroyed, so the memory is leaked.
    let mut memory = ManuallyDrop::new(memory);
    let _ = LATEST.try_with(|latest| latest[slot].set(core::mem::take(&mut memory)));
    Some(found)
}

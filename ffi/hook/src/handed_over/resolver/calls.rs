//! `getaddrinfo`, `getnameinfo`, and raw DNS queries.

#![allow(unsafe_code)]

use core::ffi::{CStr, c_int, c_void};
use core::mem::ManuallyDrop;
use core::ptr;
use std::net::IpAddr;

use libc::{EAI_SYSTEM, addrinfo, socklen_t};

use super::copies::{Bytes, Name, Text};
use super::lookup::{as_caller, resolve, run};
use crate::interpose::{interpose, is_hooked, only_if};

type State = *mut c_void;

interpose! {
    fn getaddrinfo(host: Text, service: Text, hints: *const addrinfo, found: *mut *mut addrinfo) -> c_int = |_| {
        only_if(is_hooked() && !host.is_null() && hints.as_ref().is_none_or(|hints| hints.ai_flags & libc::AI_NUMERICHOST == 0))?;
        only_if(!CStr::from_ptr(host).to_str().is_ok_and(|host| host.parse::<IpAddr>().is_ok()))?;
        let (host, service, hints) = (Name::of(host), Name::of(service), hints.as_ref().copied());
        let outcome = resolve("getaddrinfo", move || {
            let mut list = Addresses(ptr::null_mut());
            (getaddrinfo(host.text(), service.text(), hints.as_ref().map_or(ptr::null(), ptr::from_ref), &mut list.0), list)
        })?;
        Some(outcome.map_or(EAI_SYSTEM, |(result, list)| {
            if result == 0 {
                *found = ManuallyDrop::new(list).0;
            }
            result
        }))
    };
    fn getnameinfo(address: *const u8, size: socklen_t, host: *mut u8, host_room: socklen_t, service: *mut u8, service_room: socklen_t, flags: c_int) -> c_int = |_| {
        only_if(is_hooked() && !address.is_null() && !host.is_null() && flags & libc::NI_NUMERICHOST == 0)?;
        let (mut address, mut names) = (Bytes::copy(address, size as usize), [Bytes::copy(host, host_room as usize), Bytes::copy(service, service_room as usize)]);
        let outcome = resolve("getnameinfo", move || {
            (getnameinfo(address.start(), size, names[0].start(), host_room, names[1].start(), service_room, flags), names)
        })?;
        Some(outcome.map_or(EAI_SYSTEM, |(result, names)| {
            names[0].copy_to(host);
            names[1].copy_to(service);
            result
        }))
    };

    fn res_query, __res_query(name: Text, class: c_int, kind: c_int, answer: *mut u8, room: c_int) -> c_int = |_| {
        let name = is_hooked().then(|| Name::of(name))?;
        query(answer, room, move |answer| res_query(name.text(), class, kind, answer, room))
    };
    fn res_search, __res_search(name: Text, class: c_int, kind: c_int, answer: *mut u8, room: c_int) -> c_int = |_| {
        let name = is_hooked().then(|| Name::of(name))?;
        query(answer, room, move |answer| res_search(name.text(), class, kind, answer, room))
    };
    fn res_querydomain, __res_querydomain(name: Text, domain: Text, class: c_int, kind: c_int, answer: *mut u8, room: c_int) -> c_int = |_| {
        let (name, domain) = is_hooked().then(|| (Name::of(name), Name::of(domain)))?;
        query(answer, room, move |answer| res_querydomain(name.text(), domain.text(), class, kind, answer, room))
    };
    fn res_send, __res_send(message: *const u8, length: c_int, answer: *mut u8, room: c_int) -> c_int = |_| {
        let mut message = usize::try_from(length).ok().filter(|_| is_hooked()).map(|length| Bytes::copy(message, length))?;
        query(answer, room, move |answer| res_send(message.start(), length, answer, room))
    };

    fn res_nquery, __res_nquery(state: State, name: Text, class: c_int, kind: c_int, answer: *mut u8, room: c_int) -> c_int =
        |real| query_with_state(real);
    fn res_nsearch, __res_nsearch(state: State, name: Text, class: c_int, kind: c_int, answer: *mut u8, room: c_int) -> c_int =
        |real| query_with_state(real);
    fn res_nquerydomain, __res_nquerydomain(state: State, name: Text, domain: Text, class: c_int, kind: c_int, answer: *mut u8, room: c_int) -> c_int =
        |real| query_with_state(real);
    fn res_nsend, __res_nsend(state: State, message: *const u8, length: c_int, answer: *mut u8, room: c_int) -> c_int =
        |real| query_with_state(real);
}

/// The result of `getaddrinfo`, which is freed if nobody waits for it.
struct Addresses(*mut addrinfo);

impl Drop for Addresses {
    fn drop(&mut self) {
        // SAFETY: it is null or a list of ours.
        unsafe { libc::freeaddrinfo(self.0) };
    }
}

/// # Safety
/// As for [`resolve`], and `answer` has `room` bytes.
unsafe fn query(
    answer: *mut u8,
    room: c_int,
    lookup: impl FnOnce(*mut u8) -> c_int + 'static,
) -> Option<c_int> {
    // SAFETY: as the caller promises.
    unsafe {
        let mut copy = Bytes::copy(answer, room.try_into().ok()?);
        let outcome = resolve("res_query", move || (lookup(copy.start()), copy))?;
        Some(outcome.inspect(|(_, copy)| copy.copy_to(answer)).map_or(-1, |(result, _)| result))
    }
}

/// The caller's state has the lookup's sockets, so the task waits for its end.
///
/// # Safety
/// `real` is safe on any thread.
unsafe fn query_with_state(real: impl FnOnce() -> c_int) -> Option<c_int> {
    let lookup = is_hooked().then(|| as_caller(real))?;
    // SAFETY: as the caller promises.
    Some(run("res_query", |call| unsafe { call.offload(lookup) })?.unwrap_or(-1))
}

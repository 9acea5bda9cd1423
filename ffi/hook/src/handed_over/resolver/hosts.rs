//! The `gethostby…` family.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ffi::c_int;
use core::mem::{ManuallyDrop, zeroed};
use core::ptr;

use libc::{ERANGE, hostent, socklen_t};

use super::copies::{Bytes, Name, Text};
use super::lookup::{NETDB_INTERNAL, resolve};
use crate::interpose::{errno, interpose, is_hooked};
use crate::owned::libc_state::__h_errno_location;

type Found = *mut *mut hostent;

/// For the forms that have no buffer. It doubles until the entry fits.
const FIRST_ROOM: usize = 1024;

interpose! {
    fn gethostbyname_r(host: Text, entry: *mut hostent, buffer: *mut u8, room: usize, found: Found, why: *mut c_int) -> c_int =
        |_| Some(deliver(find_host(room.saturating_sub(padding(buffer)), false, by_name(host, None)?)?, entry, buffer, found, why));
    fn gethostbyname2_r(host: Text, family: c_int, entry: *mut hostent, buffer: *mut u8, room: usize, found: Found, why: *mut c_int) -> c_int =
        |_| Some(deliver(find_host(room.saturating_sub(padding(buffer)), false, by_name(host, Some(family))?)?, entry, buffer, found, why));
    fn gethostbyaddr_r(address: *const u8, size: socklen_t, family: c_int, entry: *mut hostent, buffer: *mut u8, room: usize, found: Found, why: *mut c_int) -> c_int =
        |_| Some(deliver(find_host(room.saturating_sub(padding(buffer)), false, by_address(address, size, family)?)?, entry, buffer, found, why));

    fn gethostbyname(host: Text) -> *mut hostent = |_| Some(keep(0, find_host(FIRST_ROOM, true, by_name(host, None)?)?));
    fn gethostbyname2(host: Text, family: c_int) -> *mut hostent = |_| Some(keep(1, find_host(FIRST_ROOM, true, by_name(host, Some(family))?)?));
    fn gethostbyaddr(address: *const u8, size: socklen_t, family: c_int) -> *mut hostent =
        |_| Some(keep(2, find_host(FIRST_ROOM, true, by_address(address, size, family)?)?));
}

/// One of the `_r` forms, less the arguments that say what to look for.
trait Lookup: FnMut(*mut hostent, *mut u8, usize, Found, *mut c_int) -> c_int + 'static {}
impl<F: FnMut(*mut hostent, *mut u8, usize, Found, *mut c_int) -> c_int + 'static> Lookup for F {}

unsafe fn by_name(host: Text, family: Option<c_int>) -> Option<impl Lookup> {
    // SAFETY: the contract of the lookup.
    unsafe {
        let host = is_hooked().then(|| Name::of(host))?;
        Some(move |entry, buffer, room, found, why| match family {
            Some(family) => gethostbyname2_r(host.text(), family, entry, buffer, room, found, why),
            None => gethostbyname_r(host.text(), entry, buffer, room, found, why),
        })
    }
}

unsafe fn by_address(address: *const u8, size: socklen_t, family: c_int) -> Option<impl Lookup> {
    // SAFETY: the contract of the lookup.
    unsafe {
        let mut address = is_hooked().then(|| Bytes::copy(address, size as usize))?;
        Some(move |entry, buffer, room, found, why| {
            gethostbyaddr_r(address.start(), size, family, entry, buffer, room, found, why)
        })
    }
}

/// What a lookup has given. The entry points into the buffer.
struct Answer {
    result: c_int,
    why: Option<c_int>,
    entry: Option<hostent>,
    buffer: Bytes,
}

/// With `grows`, it sets `h_errno` and tries again with more room, as the forms without `_r` do.
unsafe fn find_host(room: usize, grows: bool, mut lookup: impl Lookup) -> Option<Answer> {
    const UNTOUCHED: c_int = c_int::MIN;
    let search = move || {
        let (mut buffer, mut found, mut why) = (Bytes::new(room), ptr::null_mut(), UNTOUCHED);
        // SAFETY: its fields are pointers and numbers.
        let mut entry = unsafe { zeroed() };
        loop {
            let place = if grows { __h_errno_location() } else { &raw mut why };
            match lookup(&mut entry, buffer.start(), buffer.length, &mut found, place) {
                ERANGE if grows => buffer = Bytes::new(2 * buffer.length),
                result => {
                    let (why, entry) =
                        ((why != UNTOUCHED).then_some(why), (!found.is_null()).then_some(entry));
                    return Answer { result, why, entry, buffer };
                }
            }
        }
    };
    let given_up = || Answer {
        result: errno(),
        why: Some(NETDB_INTERNAL),
        entry: None,
        buffer: Bytes::new(0),
    };
    // SAFETY: it owns all that it uses.
    Some(unsafe { resolve("gethostbyname", search) }?.unwrap_or_else(given_up))
}

/// The bytes to skip in the caller's buffer, so that the pointers in it are aligned.
fn padding(buffer: *mut u8) -> usize {
    buffer.addr().wrapping_neg() % align_of::<usize>()
}

/// Moves an answer into the caller's buffer, which is as large as ours after its padding.
unsafe fn deliver(
    mut answer: Answer,
    entry: *mut hostent,
    buffer: *mut u8,
    found: Found,
    why: *mut c_int,
) -> c_int {
    let (from, length) = (answer.buffer.start(), answer.buffer.length);
    let skip = padding(buffer);
    let moved = |pointer: *mut u8| match pointer.addr().checked_sub(from.addr()) {
        Some(offset) if offset < length => buffer.wrapping_add(skip + offset),
        _ => pointer,
    };
    // SAFETY: the contract of `gethostbyname_r`. glibc's lists end with null.
    unsafe {
        *found = ptr::null_mut();
        answer.why.inspect(|&code| *why = code);
        let Some(mut host) = answer.entry else { return answer.result };
        for list in [&mut host.h_aliases, &mut host.h_addr_list] {
            places(*list).for_each(|place| *place = moved((*place).cast()).cast());
            *list = moved(list.cast()).cast();
        }
        host.h_name = moved(host.h_name.cast()).cast();
        buffer.add(skip).copy_from_nonoverlapping(from, length);
        (*entry, *found) = (host, entry);
    }
    answer.result
}

/// The places in a list that ends with null.
unsafe fn places<T>(list: *mut *mut T) -> impl Iterator<Item = *mut *mut T> {
    // SAFETY: the caller vouches for the list.
    (0..)
        .map(move |index| list.wrapping_add(index))
        .take_while(|&place| !unsafe { *place }.is_null())
}

/// libc returns static memory. This stays valid until the thread's next lookup with the same `slot`.
fn keep(slot: usize, answer: Answer) -> *mut hostent {
    thread_local!(static LATEST: [Cell<Option<Box<Answer>>>; 3] = const { [const { Cell::new(None) }; 3] });
    // In an exit handler the thread-local variable is already destroyed, so the memory is leaked.
    let mut answer = ManuallyDrop::new(Some(Box::new(answer)));
    let entry = answer
        .as_mut()
        .and_then(|answer| answer.entry.as_mut())
        .map_or(ptr::null_mut(), ptr::from_mut);
    let _ = LATEST.try_with(|latest| latest[slot].set(answer.take()));
    entry
}

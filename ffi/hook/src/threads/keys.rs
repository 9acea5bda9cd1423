//! pthread's and C11's keys.

#![allow(unsafe_code)]

use core::ffi::{c_int, c_void};

use cokern_ffi::context::Origin;
use libc::pthread_key_t;

use crate::interpose::{forward, interpose, only_if};
use crate::locks::as_c11;
use crate::owned::Owned;
use crate::owned::handlers::Running;
use crate::owned::keys::{self, Destructor, Values};

interpose! {
    fn pthread_key_create, __pthread_key_create(key: *mut pthread_key_t, destructor: Option<Destructor>) -> c_int = |real| {
        let result = real();
        if result == 0 {
            keys::created(*key as usize, destructor);
        }
        Some(result)
    };
    fn pthread_key_delete(key: pthread_key_t) -> c_int = |_| {
        keys::deleting(key as usize);
        None
    };
}

forward! {
    fn pthread_getspecific(key: pthread_key_t) -> *mut c_void =
        |real| own_values(key).and_then(|values| values.get(key as usize)).unwrap_or_else(real);
    fn pthread_setspecific(key: pthread_key_t, value: *mut c_void) -> c_int = |real| {
        let stored = own_values(key).and_then(|values| values.set(key as usize, value));
        stored.map_or_else(real, |stored| if stored { 0 } else { libc::ENOMEM })
    };

    fn tss_create(key: *mut pthread_key_t, destructor: Option<Destructor>) -> c_int = |_| as_c11(pthread_key_create(key, destructor));
    fn tss_delete(key: pthread_key_t) -> () = |_| _ = pthread_key_delete(key);
    fn tss_get(key: pthread_key_t) -> *mut c_void = |_| pthread_getspecific(key);
    fn tss_set(key: pthread_key_t, value: *mut c_void) -> c_int = |_| as_c11(pthread_setspecific(key, value));
}

/// `None` if the caller has the thread's.
///
/// # Safety
/// As for [`Owned::current`].
#[inline]
unsafe fn own_values<'a>(key: pthread_key_t) -> Option<&'a Values> {
    only_if(keys::is_for_tasks(key as usize))?;
    // SAFETY: as the caller promises.
    unsafe { Owned::underlying().or_else(|| Running::caller()?.addressee()) }
        .filter(|owned| owned.origin != Origin::Run)
        .map(|owned| &owned.keys)
}

//! Values that belong to a task or a coroutine.

#![allow(unsafe_code)]

use core::cell::RefCell;
use core::ffi::{c_int, c_void};
use core::ptr;

use super::options::cokern_entry;
use crate::context::{Frame, Local};
use crate::status::{Errno, Result, code, required, status};

fn locals_for<'a>(key: *const c_void) -> Result<&'a RefCell<Vec<Local>>> {
    required((!key.is_null()).then_some(()))?;
    // SAFETY: this file keeps nothing past the call from C, whose caller vouches for destructors.
    unsafe { Frame::current().map(|frame| frame.locals()) }.ok_or(Errno(code::EPERM))
}

/// Sets the calling task's or coroutine's value for `key`, which is any address that is yours, such
/// as a static variable's. NULL removes it. When the owner ends, each `destructor` that is not NULL
/// is called with its value, newest key first; it is not called for a value that was replaced.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cokern_local_set(
    key: *const c_void,
    value: *mut c_void,
    destructor: cokern_entry,
) -> c_int {
    status(|| {
        let mut locals = locals_for(key)?.borrow_mut();
        let local = Local { key, value, destructor };
        match locals.iter().position(|local| local.key == key) {
            Some(index) if value.is_null() => _ = locals.remove(index),
            Some(index) => locals[index] = local,
            None if value.is_null() => {}
            None => {
                locals.try_reserve(1).map_err(|_| Errno(code::ENOMEM))?;
                locals.push(local);
            }
        }
        Ok(())
    })
}

/// The calling task's or coroutine's value for `key`, or NULL.
#[unsafe(no_mangle)]
pub extern "C" fn cokern_local_get(key: *const c_void, value: Option<&mut *mut c_void>) -> c_int {
    status(|| {
        let (place, locals) = (required(value)?, locals_for(key)?.borrow());
        *place = locals
            .iter()
            .find(|local| local.key == key)
            .map_or(ptr::null_mut(), |local| local.value);
        Ok(())
    })
}

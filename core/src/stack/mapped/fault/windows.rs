//! The vectored exception handler. It reports overflows, and leaves all else to other handlers.

#![allow(unsafe_code)]

use spin::Once;
use windows_sys::Win32::Foundation::EXCEPTION_STACK_OVERFLOW;
use windows_sys::Win32::System::Diagnostics::Debug::{
    AddVectoredExceptionHandler, EXCEPTION_CONTINUE_SEARCH, EXCEPTION_POINTERS,
};
use windows_sys::Win32::System::LibraryLoader::{GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GET_MODULE_HANDLE_EX_FLAG_PIN, GetModuleHandleExW};

use crate::base::{Error, Result};
use crate::stack::mapped::overflow;

/// Keeps this code loaded, if it is in a DLL: Windows calls the handler for every exception.
pub(in crate::stack::mapped) fn prepare_process() {
    let flags = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN;
    // SAFETY: with these flags the name is any address in the module, and the result goes to a local.
    unsafe { GetModuleHandleExW(flags, handle as *const u16, &mut core::ptr::null_mut()) };
}

/// Installs the handler, which can fail. A thread needs nothing of its own: the handler runs in the room
/// that each guard keeps for it.
pub(in crate::stack::mapped) fn prepare_thread() -> Result<()> {
    static INSTALLED: Once = Once::new();
    // It goes first, since the handler of `std` would blame the thread.
    // SAFETY: the handler is a plain function.
    let install = || match unsafe { AddVectoredExceptionHandler(1, Some(handle)) }.is_null() {
        true => Err(Error::OutOfMemory),
        false => Ok(()),
    };
    INSTALLED.try_call_once(install).copied()
}

unsafe extern "system" fn handle(exception: *mut EXCEPTION_POINTERS) -> i32 {
    // SAFETY: Windows passes valid records, and the stack pointer is that of this thread.
    unsafe {
        let EXCEPTION_POINTERS { ExceptionRecord: record, ContextRecord: context } = *exception;
        if (*record).ExceptionCode == EXCEPTION_STACK_OVERFLOW {
            // As for an access violation, the second parameter is the address.
            let address = ((*record).NumberParameters >= 2).then(|| (*record).ExceptionInformation[1]);
            overflow::abort_if_exhausted((*context).Rsp as usize, address);
        }
    }
    EXCEPTION_CONTINUE_SEARCH
}

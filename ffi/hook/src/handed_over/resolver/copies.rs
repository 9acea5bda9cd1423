//! Copies of a lookup's arguments, which a helper may keep after its caller has left.

#![allow(unsafe_code)]

use core::ffi::{CStr, c_char};
use core::mem::MaybeUninit;
use core::ptr;
use std::ffi::CString;

pub(super) type Text = *const c_char;

/// A copy of a C string, or of null.
pub(super) struct Name(Option<CString>);

impl Name {
    pub(super) unsafe fn of(text: Text) -> Self {
        // SAFETY: the caller vouches for the string.
        Self((!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_owned()))
    }

    pub(super) fn text(&self) -> Text {
        self.0.as_ref().map_or(ptr::null(), |text| text.as_ptr())
    }
}

/// A copy of a buffer, aligned for any structure, or of null.
pub(super) struct Bytes {
    words: Option<Vec<MaybeUninit<u64>>>,
    pub(super) length: usize,
}

impl Bytes {
    pub(super) fn new(length: usize) -> Self {
        Self { words: Some(vec![MaybeUninit::uninit(); length.div_ceil(8)]), length }
    }

    pub(super) unsafe fn copy(start: *const u8, length: usize) -> Self {
        if start.is_null() {
            return Self { words: None, length: 0 };
        }
        let mut copy = Self::new(length);
        // SAFETY: the caller vouches for the buffer.
        unsafe { start.copy_to_nonoverlapping(copy.start(), length) };
        copy
    }

    pub(super) fn start(&mut self) -> *mut u8 {
        self.words.as_mut().map_or(ptr::null_mut(), |words| words.as_mut_ptr().cast())
    }

    pub(super) unsafe fn copy_to(&self, start: *mut u8) {
        if let Some(words) = &self.words {
            // SAFETY: the caller gives as much room as it did for `copy`.
            unsafe { start.copy_from_nonoverlapping(words.as_ptr().cast(), self.length) };
        }
    }
}

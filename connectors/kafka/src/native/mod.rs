//! The calls into librdkafka that the `rdkafka` crate does not wrap. All this crate's `unsafe` is
//! here.

#![allow(unsafe_code)]

pub(crate) mod admin;
pub(crate) mod batch;
pub(crate) mod token;

use std::borrow::Cow;
use std::ffi::{CStr, c_char};

/// Owns a librdkafka object and destroys it when dropped.
struct Owned<T> {
    pointer: *mut T,
    destroy: unsafe extern "C" fn(*mut T),
}

impl<T> Owned<T> {
    /// # Safety
    ///
    /// `pointer` must be null, or an object that only `destroy` frees and nobody else owns.
    unsafe fn new(pointer: *mut T, destroy: unsafe extern "C" fn(*mut T)) -> Option<Self> {
        (!pointer.is_null()).then(|| Self { pointer, destroy })
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: `new` was given a live object with its destructor, and this runs once.
        unsafe { (self.destroy)(self.pointer) }
    }
}

/// # Safety
///
/// `pointer` must be null, or a C string that stays as it is for `'a`.
unsafe fn text<'a>(pointer: *const c_char) -> Cow<'a, str> {
    // SAFETY: guaranteed by the caller.
    if pointer.is_null() { "".into() } else { unsafe { CStr::from_ptr(pointer) }.to_string_lossy() }
}

/// # Safety
///
/// `pointer` must be null, or point to `length` items that stay as they are for `'a`.
unsafe fn slice<'a, T>(pointer: *const T, length: usize) -> Option<&'a [T]> {
    // SAFETY: guaranteed by the caller.
    (!pointer.is_null()).then(|| unsafe { std::slice::from_raw_parts(pointer, length) })
}

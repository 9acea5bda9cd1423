//! The macros that export functions.

#![allow(unsafe_code)]

/// Exports functions in libc's place. Each is written as
///
/// ```text
/// fn name, alias...(arguments) -> result [, time64 name] = |real| body;
/// ```
///
/// `real()` makes the real call. The body returns an `Option`, where `None` means "pass through to
/// the real function". Nothing may unwind out of it, so it must reach no cancellation point of a
/// plain thread, and no other function of ours that parks: use [`forward`] for that.
///
/// The `time64` name is the symbol that 32-bit programs with a 64-bit `time_t` use. It gets the
/// same body, with `Timespec` and `Timeval` standing for the wider types.
macro_rules! interpose {
    ($(fn $name:ident $(, $alias:ident)* ($($arguments:tt)*) -> $result:ty $(, time64 $wide:ident)? = |$real:pat_param| $body:expr;)*) => {
        $crate::interpose::forward! {$(
            fn $name $(, $alias)* ($($arguments)*) -> $result $(, time64 $wide)? = |real| {
                let $real = real;
                let outcome = $crate::interpose::never_unwinding(|| $body);
                $crate::owned::exit::divert_if_due();
                outcome.unwrap_or_else(real)
            };
        )*}
    };
}
pub(crate) use interpose;

/// [`interpose`] for a body that gives the result itself. It may be unwound or jumped out of, so it
/// must keep nothing that has a destructor across a call of `real` or of our functions.
macro_rules! forward {
    ($(fn $name:ident $(, $alias:ident)* ($($arguments:tt)*) -> $result:ty $(, time64 $wide:ident)? = |$real:pat_param| $body:expr;)*) => {$(
        $crate::interpose::forward!(@all $name [$($alias)*] [$($wide)?] ($($arguments)*) $result, $real, $body);
    )*};
    (@all $name:ident [$($alias:ident)*] [$($wide:ident)?] $arguments:tt $result:ty, $real:pat_param, $body:expr) => {
        $crate::interpose::forward!(@one $name $arguments $result, $real, $body);
        $($crate::interpose::forward!(@alias $alias $name $arguments $result);)*
        $(
            #[cfg(target_pointer_width = "32")]
            const _: () = {
                #[allow(unused_imports)]
                use $crate::time::wide::{Timespec, Timeval};
                $crate::interpose::forward!(@one $wide $arguments $result, $real, $body);
            };
        )?
    };
    (@one $name:ident ($($arg:ident: $type:ty),*) $result:ty, $real:pat_param, $body:expr) => {
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe, clippy::macro_metavars_in_unsafe, clippy::unused_unit)]
        unsafe extern "C-unwind" fn $name($($arg: $type),*) -> $result {
            // SAFETY: the caller keeps the real function's contract, which is all that a body needs.
            unsafe {
                let $real = || $crate::glibc::real!($name($($arg: $type),*) -> $result);
                $body
            }
        }
    };
    (@alias $alias:ident $name:ident ($($arg:ident: $type:ty),*) $result:ty) => {
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $alias($($arg: $type),*) -> $result {
            // SAFETY: the two have one contract.
            unsafe { self::$name($($arg),*) }
        }
    };
}
pub(crate) use forward;

/// Aborts if `f` panics, so that a panic never unwinds into C.
#[inline(always)]
pub(crate) extern "C" fn never_unwinding<T>(f: impl FnOnce() -> T) -> T {
    f()
}

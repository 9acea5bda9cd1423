//! A program's own statics, afresh in each simulated run.

/// Declares statics that start afresh in each simulated run, as they would at a reset.
///
/// On firmware they are plain statics. On a hosted target each is an `Afresh`, which dereferences to the value
/// of the current run. A [`Queue`](crate::Queue) or a [`Signal`](cokern::Signal) does not need this.
///
/// ```
/// use core::sync::atomic::{AtomicU32, Ordering};
///
/// cokern_bare::statics! {
///     static OVERRUNS: AtomicU32 = AtomicU32::new(0);
/// }
///
/// cokern_mock::Simulation::new().check(|_| {
///     assert_eq!(OVERRUNS.fetch_add(1, Ordering::Relaxed), 0);
/// });
/// ```
#[macro_export]
macro_rules! statics {
    ($($(#[$attribute:meta])* $visibility:vis static $name:ident: $type:ty = $value:expr;)*) => {$(
        #[cfg(target_os = "none")]
        $(#[$attribute])*
        $visibility static $name: $type = $value;
        #[cfg(not(target_os = "none"))]
        $(#[$attribute])*
        $visibility static $name: $crate::Afresh<$type> = $crate::Afresh::new(|| $value);
    )*};
}

/// What [`statics!`] declares on a hosted target. A reference to a static may be kept for ever, so the value
/// of each run that uses it is leaked.
#[cfg(not(target_os = "none"))]
#[derive(Debug)]
pub struct Afresh<T: 'static> {
    make: fn() -> T,
    outside: std::sync::OnceLock<&'static T>,
    simulated: cokern::machine::PerRun<&'static T>,
}

#[cfg(not(target_os = "none"))]
impl<T> Afresh<T> {
    #[doc(hidden)]
    pub const fn new(make: fn() -> T) -> Self {
        Self {
            make,
            outside: std::sync::OnceLock::new(),
            simulated: cokern::machine::PerRun::new(),
        }
    }
}

#[cfg(not(target_os = "none"))]
impl<T> core::ops::Deref for Afresh<T> {
    type Target = T;

    #[track_caller]
    fn deref(&self) -> &T {
        // An interrupt may come before the value is used.
        crate::interrupt::indivisible(|| ());
        let make = || &*std::boxed::Box::leak(std::boxed::Box::new((self.make)()));
        self.simulated.current(make).map_or_else(|| *self.outside.get_or_init(make), |value| *value)
    }
}

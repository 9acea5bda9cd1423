//! The `select!` macro.

/// Blocks until the first of several things happens, and runs its arm. See
/// [`Cx::select`](crate::Cx::select) for ties, cancellation and timeouts.
///
/// An arm is `pattern = case => expression`, with an optional `, if condition` before the arrow. An
/// arm whose condition is false is left out, and its arguments are not evaluated. The whole is a
/// [`Result`](crate::Result) of the expression, which may also `break` or `return`. As in a
/// `match`, a block needs no comma after it. Past 60 arms, use [`Cx::select`](crate::Cx::select).
///
/// | case | the pattern gets |
/// |---|---|
/// | [`recv(&receiver)`](crate::select::Case::recv) | `Ok(message)`, or `Err(Error::Closed)`; from a broadcast also `Err(Error::Lagged(_))` |
/// | [`send(&sender, &mut option)`](crate::select::Case::send) | `Ok(())`, or `Err(Error::Closed)` |
/// | [`changed(&receiver)`](crate::select::Case::changed) | `Ok(())`, or `Err(Error::Closed)` |
/// | [`acquire(&semaphore)`](crate::select::Case::acquire) | `Ok(permit)`, or `Err(Error::Closed)` |
/// | [`join(&task)`](crate::select::Case::join), [`job(&job)`](crate::select::Case::job) | `()` |
/// | [`signal(&signal)`](crate::select::Case::signal) | `()`; from `cokern-os`'s `Signals` or `StopSignals`, the one that came |
/// | [`readable(&socket)`](crate::select::Case::readable), [`writable(&socket)`](crate::select::Case::writable) | `()` |
/// | [`draining(cx)`](crate::select::Case::draining) | `()` |
/// | [`deadline(instant)`](crate::select::Case::deadline) | `()` |
/// | [`otherwise()`](crate::select::Case::otherwise) | `()` |
///
/// ```
/// # use core::time::Duration;
/// # let mut kernel = cokern::Kernel::new(cokern_mock::Mock::new());
/// # let task = kernel.spawn(|cx| {
/// let (sender, receiver) = cokern::channel::bounded(1);
/// let (mut outgoing, mut total) = (Some(7), 0);
/// let end = cx.now() + Duration::from_secs(1);
/// loop {
///     cokern::select! { cx;
///         sent = send(&sender, &mut outgoing) => sent?,
///         message = recv(&receiver), if total < 100 => total += message?,
///         () = deadline(end) => break,
///     }?;
/// }
/// assert_eq!((outgoing, total), (None, 7));
/// # cokern::Result::<()>::Ok(()) }).unwrap();
/// # kernel.join(task).unwrap().unwrap();
/// ```
#[macro_export]
macro_rules! select {
    ($cx:expr; $($arms:tt)+) => { $crate::__select!(@arm $cx; [] $($arms)+) };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __select {
    // Arms are read one at a time, so that each gets a distinct `slot`.
    (@arm $cx:expr; [$($read:tt)*] $pattern:pat = $case:ident $arguments:tt $(, if $condition:expr)? => $($rest:tt)+) => {
        $crate::__select!(@body $cx; [$($read)* { slot, $pattern, $case $arguments, true $(&& $condition)? }] $($rest)+)
    };
    (@body $cx:expr; [$($read:tt)*] $body:block, $($rest:tt)*) => { $crate::__select!(@arm $cx; [$($read)* $body] $($rest)*) };
    (@body $cx:expr; [$($read:tt)*] $body:block $($rest:tt)*) => { $crate::__select!(@arm $cx; [$($read)* $body] $($rest)*) };
    (@body $cx:expr; [$($read:tt)*] $body:expr $(, $($rest:tt)*)?) => { $crate::__select!(@arm $cx; [$($read)* $body] $($($rest)*)?) };

    (@arm $cx:expr; [$({ $slot:ident, $pattern:pat, $case:ident $arguments:tt, $enabled:expr } $body:tt)+]) => {{
        $(#[allow(unused_mut)] let mut $slot = ::core::option::Option::None;)+
        // A statement of its own, so that the cases' borrows end before any arm runs.
        let chosen = $cx.select_array(&mut [$(
            if $enabled { $crate::__select!(@case $slot $case $arguments) } else { $crate::select::Case::never() }
        ),+]);
        let mut indices = 0..;
        match chosen {
            $(::core::result::Result::Ok(index) if indices.next() == ::core::option::Option::Some(index) => {
                let $pattern = $crate::__select!(@output $slot $case);
                #[allow(clippy::diverging_sub_expression)]
                let _value = $body;
                #[allow(unreachable_code)]
                ::core::result::Result::Ok(_value)
            })+
            ::core::result::Result::Ok(_) => ::core::unreachable!(),
            ::core::result::Result::Err(error) => $crate::Result::<_>::Err(error),
        }
    }};

    (@case $slot:ident recv ($receiver:expr $(,)?)) => {
        $crate::select::arms::Received::case($receiver, &mut $slot)
    };
    (@case $slot:ident changed ($receiver:expr $(,)?)) => { $crate::select::Case::changed($receiver, &mut $slot) };
    (@case $slot:ident acquire ($semaphore:expr $(,)?)) => { $crate::select::Case::acquire($semaphore, &mut $slot) };
    (@case $slot:ident signal ($signal:expr $(,)?)) => { $crate::select::arms::signal($signal, &mut $slot) };
    (@case $slot:ident send ($sender:expr, $option:expr $(,)?)) => {
        $crate::select::Case::send($sender, *$slot.insert(&mut *$option))
    };
    // `as_ref` also lets through an `Rc` or a `Box` of a socket, as the other cases do by coercion.
    (@case $slot:ident readable ($socket:expr $(,)?)) => { $crate::select::Case::readable($socket.as_ref()) };
    (@case $slot:ident writable ($socket:expr $(,)?)) => { $crate::select::Case::writable($socket.as_ref()) };
    (@case $slot:ident $case:ident $arguments:tt) => { $crate::select::Case::$case $arguments };

    (@output $slot:ident recv) => { $crate::select::arms::Received::output($slot) };
    (@output $slot:ident changed) => { $slot.ok_or($crate::Error::Closed) };
    (@output $slot:ident acquire) => { $slot.ok_or($crate::Error::Closed) };
    (@output $slot:ident signal) => { $slot.expect("a signal's case fills its slot") };
    (@output $slot:ident send) => { $slot.filter(|left| left.is_none()).map(|_| ()).ok_or($crate::Error::Closed) };
    (@output $slot:ident $case:ident) => { $slot.unwrap_or(()) };
}

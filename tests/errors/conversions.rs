//! `?` passes cokern's errors on as the types that programs return.

use std::cell::Cell;
use std::error::Error as StdError;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use cokern::pausable::JobPool;
use cokern::pool::Pool;
use cokern::sync::{Condvar, Mutex};
use cokern::{Coroutine, Cx, Error, Failure, Kernel, Rejected, Yielder, channel};
use cokern_mock::Mock;
use cokern_os::runtime::{self, Runtime};

/// Makes every call that can reject a value, with one that is as unfit for a box as the call allows.
macro_rules! every_rejection_converts {
    ($($name:ident: $error:ty,)*) => {$(
        #[test]
        fn $name() {
            fn on_one_thread(cx: &Cx, borrowed: &Rc<u8>) -> Result<(), $error> {
                let captures = || {
                    let captured = (Rc::clone(borrowed), cx.clone());
                    move |_: &Cx| drop(captured)
                };
                let (mut kernel, pool) = (Kernel::new(Mock::new()), Pool::new(cx, 4)?);
                kernel.spawn(captures())?.detach();
                kernel.run().unwrap();
                cx.spawn(captures())?.detach();
                cx.task().spawn(captures())?.detach();
                pool.submit(cx, captures())?.detach();
                pool.try_submit(captures())?.detach();
                pool.job().submit(cx, captures())?.detach();
                pool.job().try_submit(captures())?.detach();
                cx.scope(|scope| -> Result<(), $error> {
                    scope.spawn(|_| assert_eq!(**borrowed, 7))?.detach();
                    cx.task().spawn_scoped(scope, |_| assert_eq!(**borrowed, 7))?.detach();
                    Ok(())
                })?;
                let (first, second) = (Rc::clone(borrowed), Rc::clone(borrowed));
                Coroutine::new(move |_: &Yielder<(), ()>, ()| drop(first))?;
                drop(JobPool::new(1).start(move |_| drop(second))?);
                let mutex = Mutex::new(());
                drop(Condvar::new().wait_while(cx, mutex.lock(cx)?, |()| false)?);

                let (sender, _receiver) = channel::oneshot();
                sender.send(borrowed)?;
                let (sender, receiver) = channel::bounded(2);
                sender.send(cx, borrowed)?;
                sender.try_send(borrowed)?;
                drop(receiver);
                Ok(sender.send(cx, borrowed)?)
            }

            fn across_threads(cx: &Cx, runtime: &Runtime, borrowed: &u8) -> Result<(), $error> {
                let captures = || {
                    let not_sync = Cell::new(0);
                    move |_: &Cx| not_sync.get()
                };
                let pool = runtime::Pool::new(runtime.handle(), 4);
                runtime.spawn(captures())?.detach();
                runtime.job().spawn(captures())?.detach();
                pool.submit(cx, captures())?.detach();
                pool.try_submit(captures())?.detach();
                let (sender, _receiver) = cokern_os::sync::bounded(1);
                sender.send(cx, Cell::new(borrowed))?;
                Ok(sender.try_send(Cell::new(borrowed))?)
            }

            let runtime = Runtime::builder().cores(1).start(cokern_polling::Polling::new).unwrap();
            cokern_polling::run(move |cx| {
                let closed = on_one_thread(cx, &Rc::new(7)).unwrap_err();
                assert_eq!(closed.to_string(), <$error>::from(Error::Closed).to_string());
                let full = across_threads(cx, &runtime, &7).unwrap_err();
                assert_eq!(full.to_string(), <$error>::from(Error::WouldBlock).to_string());
            })
            .unwrap();
        }
    )*};
}

every_rejection_converts! {
    into_anyhow: anyhow::Error,
    into_a_box_for_threads: Box<dyn StdError + Send + Sync>,
    into_a_box: Box<dyn StdError>,
    into_an_io_error: io::Error,
    into_an_error: Error,
    into_a_failure: Failure,
}

#[test]
fn a_conversion_drops_the_value_and_keeps_the_cause() {
    let value = Rc::new(());
    let rejected = || Rejected::new(Rc::clone(&value), Error::Closed);
    let any = anyhow::Error::from(rejected());
    let boxed = Box::<dyn StdError + Send + Sync>::from(rejected());
    assert_eq!(Rc::strong_count(&value), 1);
    assert_eq!(any.downcast_ref(), Some(&Error::Closed));
    assert_eq!(boxed.downcast_ref(), Some(&Error::Closed));
}

#[test]
fn a_timeout_sees_its_cancellation_in_a_send_that_became_anyhow() {
    let sent = cokern_polling::run(|cx| {
        let (sender, _receiver) = channel::bounded(0);
        cx.timeout(Duration::from_millis(1), || anyhow::Ok(sender.send(cx, Rc::new(()))?))
    });
    assert_eq!(sent.unwrap().unwrap_err().downcast_ref(), Some(&Error::TimedOut));
}

#[test]
fn every_other_error_fits_a_box_as_it_is() {
    fn fits<E: StdError + Send + Sync + 'static>() {}
    fits::<Error>();
    fits::<Failure>();
    fits::<cokern::Deadlock>();
    fits::<cokern::Elapsed<tungstenite::Error>>();
    fits::<cokern::Panic>();
    fits::<runtime::ShutdownError>();
    fits::<cokern_mock::ReplayError>();
    fits::<cokern_mock::Report>();
    fits::<cokern_mock::conformance::Violation>();

    let joined =
        cokern_polling::run(|cx| anyhow::Ok(cx.spawn(|_| -> u8 { panic!("no") })?.join(cx)?));
    let Ok(Failure::Panicked(panic)) = joined.unwrap().unwrap_err().downcast() else { panic!() };
    assert_eq!(anyhow::Error::from(panic).to_string(), "panicked: no");
}

//! Stacks as memory checkers see them. `.ci/checks/sanitizers` runs this under each checker, also
//! with `COKERN_PLANT` naming a bug that the checker has to catch.

#![allow(unsafe_code)]

use std::hint::black_box;
use std::time::Duration;

use cokern::{Coroutine, Cx, Error, Resumed, Yielder};

use crate::support::{Log, ms, run};

/// Reads all of `bytes`, and one more if the bug called `kind` is planted.
fn sum(bytes: &[u8], kind: &str) -> usize {
    let planted = std::env::var("COKERN_PLANT").is_ok_and(|planted| planted == kind);
    // SAFETY: in bounds, except for the bug.
    let byte = |index| unsafe { black_box(bytes.as_ptr()).add(index).read_volatile() };
    (0..bytes.len() + usize::from(planted)).map(|index| usize::from(byte(index))).sum()
}

/// Parks in a segment of a nested coroutine, and leaves another coroutine to be unwound.
fn nest(cx: &Cx, log: Log<usize>) -> Result<(), Error> {
    let mut unwound = Coroutine::new(move |yielder: &Yielder<(), ()>, ()| {
        let (local, boxed) = ([1; 100], vec![1; 100]);
        yielder.suspend(());
        let _held = log.on_drop(sum(&local, "stack") + sum(&boxed, "heap"));
        yielder.suspend(());
    })?;
    let own = cx.clone();
    let mut parked = Coroutine::new(move |_: &Yielder<(), ()>, ()| {
        own.maybe_grow(usize::MAX, 64 << 10, || own.sleep(Duration::MAX))?
    })?;
    unwound.resume(()).unwrap();
    let Resumed::Returned(slept) = cx.resume(&mut parked, ()).unwrap() else {
        panic!("it yielded")
    };
    unwound.resume(()).unwrap();
    slept
}

#[test]
fn stacks_are_nested_cancelled_and_recycled() {
    run(|cx| {
        let log = Log::new();
        for _ in 0..20 {
            let tasks =
                [(); 5].map(|()| log.clone()).map(|log| cx.spawn(|cx| nest(cx, log)).unwrap());
            cx.sleep(ms(1)).unwrap();
            for task in tasks {
                task.cancel();
                assert_eq!(task.join(cx).unwrap(), Err(Error::Cancelled));
            }
        }
        assert_eq!(log.take(), [200; 100]);
    });
}

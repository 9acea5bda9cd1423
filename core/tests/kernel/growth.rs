use std::hint::black_box;
use std::panic::{AssertUnwindSafe, catch_unwind};

use cokern::coroutine::CoroutineBuilder;
use cokern::stack::Unguarded;
use cokern::{Cx, Error, Kernel, Resumed, TaskStorage, Yielder};
use cokern_mock::Mock;

use crate::support::{Log, ms, run};

#[test]
fn a_small_task_recurses_a_million_frames_and_parks_at_the_bottom() {
    fn descend(cx: &Cx, depth: u32) -> u32 {
        if depth == 0 {
            cx.sleep(ms(1)).unwrap();
            return 0;
        }
        black_box(cx.maybe_grow(8 << 10, 1 << 20, || descend(cx, depth - 1)).unwrap()) + 1
    }
    let mut kernel = Kernel::new(Mock::new());
    let task = kernel.task().stack_size(16 << 10).spawn(|cx| descend(cx, 1_000_000)).unwrap();
    assert_eq!(kernel.join(task).unwrap(), 1_000_000);
}

#[test]
#[allow(unsafe_code)]
fn addresses_stay_valid_and_a_panic_frees_the_segments() {
    static POOL: [TaskStorage<{ 256 << 10 }>; 5] = [const { TaskStorage::new() }; 5];
    fn descend(cx: &Cx, local: &mut u32, levels: u32) -> cokern::Result<()> {
        *local += 1;
        if levels == 0 {
            cx.sleep(ms(1))?;
            std::panic::resume_unwind(Box::new("bottom"));
        }
        cx.maybe_grow(usize::MAX, 1024, || descend(cx, local, levels - 1))?
    }
    // SAFETY: the test stays far within its stacks.
    let guard = unsafe { Unguarded::promise() };
    let mut kernel = Kernel::builder(Mock::new()).stacks(&POOL).guard(guard).build();
    let task = kernel.spawn(|cx| {
        let mut local = 0;
        for _ in 0..3 {
            assert!(catch_unwind(AssertUnwindSafe(|| descend(cx, &mut local, 4))).is_err());
        }
        assert_eq!((descend(cx, &mut local, 5), local), (Err(Error::NoStorage), 20));
        cx.yield_now()
    });
    assert_eq!(kernel.join(task.unwrap()).unwrap(), Ok(()));
}

#[test]
fn remaining_stack_follows_the_segment() {
    run(|cx| {
        let before = cx.remaining_stack().unwrap();
        let remaining =
            |red_zone| cx.maybe_grow(red_zone, 4 << 20, || cx.remaining_stack().unwrap()).unwrap();
        assert!(remaining(1024) <= before + 1024);
        assert!(remaining(1 << 20) > 3 << 20);
        assert_eq!(cx.maybe_grow(usize::MAX, usize::MAX, || ()), Err(Error::OutOfMemory));
    });
}

#[test]
fn a_coroutine_suspends_from_its_segments_and_is_unwound_through_them() {
    fn descend(yielder: &Yielder<(), u32>, log: &Log<u32>, depth: u32) {
        let _guard = log.on_drop(depth);
        yielder.suspend(depth);
        yielder.maybe_grow(usize::MAX, 64 << 10, || descend(yielder, log, depth + 1)).unwrap();
    }
    let log = Log::new();
    let inner = log.clone();
    let generator =
        CoroutineBuilder::new().build(move |yielder, ()| descend(yielder, &inner, 0)).unwrap();
    assert!(generator.take(4).eq(0..4));
    assert_eq!(log.take(), [3, 2, 1, 0]);
}

#[test]
fn segments_and_coroutines_nest_in_any_order() {
    run(|cx| {
        let inner = cx.clone();
        let body = move |yielder: &Yielder<(), ()>, ()| {
            let grown = || {
                yielder.suspend(());
                inner.sleep(ms(1))
            };
            inner.maybe_grow(usize::MAX, 64 << 10, grown)?.and_then(|()| inner.sleep(ms(1)))
        };
        let mut coroutine = CoroutineBuilder::new().build(body).unwrap();
        let first = || (cx.resume(&mut coroutine, ()).unwrap(), cx.sleep(ms(1)));
        assert_eq!(cx.maybe_grow(usize::MAX, 64 << 10, first), Ok((Resumed::Yielded(()), Ok(()))));
        assert_eq!(cx.resume(&mut coroutine, ()).unwrap(), Resumed::Returned(Ok(())));
    });
}

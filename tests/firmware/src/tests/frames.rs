//! The kernel's calls with the largest frames, on every size of stack.

use core::fmt::Write;
use core::hint::black_box;

use cokern::poller::Interest;
use cokern::{Cx, Error, Signal, TaskStorage};
use cokern_bare::interrupt;

use crate::board;
use crate::harness::{KERNEL, MILLISECOND, Poller, STACK, builder, forever, tests};
use crate::sweep::{self, sweep};

static SIGNAL: Signal = Signal::new();

fn on_every_size(body: fn(&Cx)) {
    sweep("swept", || {
        let stacks = (TaskStorage::<{ STACK * 2 }>::new(), [TaskStorage::<STACK>::new()]);
        // SAFETY: the kernel ends before this frame does.
        let (own, pool) = unsafe { forever(&stacks) };
        let mut kernel =
            builder(Poller::new(board::timer())).stacks(pool).build_in(&KERNEL).unwrap();
        kernel.task().name("swept").stack(sweep::stack("swept", own)).spawn(body).unwrap().detach();
        kernel.run().unwrap();
        sweep::assert_intact();
    });
}

struct Discard;

impl Write for Discard {
    fn write_str(&mut self, text: &str) -> core::fmt::Result {
        black_box(text);
        Ok(())
    }
}

tests!(
    fn no_frame_of_a_scope_jumps_the_guard() {
        on_every_size(|cx| {
            let child = |cx: &Cx| cx.sleep(MILLISECOND);
            assert!(cx.scope(|scope| scope.spawn(child).is_ok_and(|child| child.join(cx).is_ok())));
        });
    }

    fn nor_of_a_wait_for_a_source() {
        on_every_size(|cx| {
            let wait = || cx.wait(interrupt::source(3), Interest::READABLE);
            assert!(cx.timeout(MILLISECOND, wait) == Err(Error::TimedOut));
        });
    }

    fn nor_of_a_future() {
        on_every_size(|cx| {
            let never = || cx.block_on(core::future::pending::<()>());
            assert!(cx.timeout(MILLISECOND, never) == Err(Error::TimedOut));
        });
    }

    fn nor_of_a_select() {
        on_every_size(|cx| {
            let chosen = cokern::select! { cx;
                () = signal(&SIGNAL) => false,
                () = deadline(cx.now() + MILLISECOND) => true,
            };
            assert!(chosen == Ok(true));
        });
    }

    fn nor_of_a_dump() {
        on_every_size(|cx| assert!(write!(Discard, "{}", cx.dump()).is_ok()));
    }
);

//! The kernel and its toolkit, on static stacks.

use core::cell::{Cell, RefCell};

use cokern::inspect::{State, Subject};
use cokern::{Budget, Cx, Error, TaskStorage};
use portable_atomic::{AtomicU32, Ordering::Relaxed};

use crate::board;
use crate::harness::{KERNEL, MILLISECOND, Poller, STACK, builder, forever, run, tests};

tests!(
    fn tasks_take_turns_and_return_results() {
        run(|cx| {
            let order = RefCell::new(heapless::Vec::<u8, 6>::new());
            let sum = cx.scope(|scope| {
                let tasks = [1, 2, 3].map(|id| {
                    let order = &order;
                    scope.spawn(move |cx| {
                        for _ in 0..2 {
                            order.borrow_mut().push(id).unwrap();
                            cx.yield_now().unwrap();
                        }
                        id * 10
                    })
                });
                tasks.into_iter().map(|task| task.unwrap().join(cx).unwrap()).sum::<u8>()
            });
            assert_eq!((sum, &order.borrow()[..]), (60, &[1, 2, 3, 1, 2, 3][..]));
        });
    }

    fn stacks_run_out_with_an_error_and_come_back() {
        run(|cx| {
            for _ in 0..50 {
                let tasks = [(); 4].map(|()| cx.spawn(|cx| cx.sleep(MILLISECOND)).unwrap());
                assert_eq!(cx.spawn(|_| ()).unwrap_err().error, Error::NoStorage);
                tasks.into_iter().for_each(|task| task.join(cx).unwrap().unwrap());
            }
        });
    }

    fn a_timeout_cancels_a_scope_and_destructors_run() {
        struct Counted<'a>(&'a Cell<u32>);
        impl Drop for Counted<'_> {
            fn drop(&mut self) {
                self.0.set(self.0.get() + 1);
            }
        }
        run(|cx| {
            let dropped = Cell::new(0);
            let child = |cx: &Cx| {
                let _held = Counted(&dropped);
                assert_eq!(cx.sleep(9_000 * MILLISECOND), Err(Error::Cancelled));
                cx.shield(|| cx.sleep(MILLISECOND)).unwrap();
            };
            let outcome = cx.timeout(50 * MILLISECOND, || {
                cx.scope(|scope| [(); 3].map(|()| drop(scope.spawn(child).unwrap())));
                cx.yield_now()
            });
            assert_eq!((outcome, dropped.get()), (Err(Error::TimedOut), 3));
        });
    }

    fn a_local_is_dropped_when_its_task_ends() {
        static DROPS: AtomicU32 = AtomicU32::new(0);
        struct Counted;
        impl Drop for Counted {
            fn drop(&mut self) {
                DROPS.fetch_add(1, Relaxed);
            }
        }
        cokern::coroutine_local!(static LOCAL: Counted = Counted);
        run(|cx| drop(cx.task().locals(32).spawn(|cx| LOCAL.with(cx, |_| ()).unwrap()).unwrap()));
        assert_eq!(DROPS.load(Relaxed), 1);
    }

    fn a_closed_kernel_refuses_tasks_and_blocking_calls() {
        let mut kernel = builder(Poller::new(board::timer())).build_in(&KERNEL).unwrap();
        assert_eq!(kernel.cx().yield_now(), Err(Error::WrongContext));
        kernel.close();
        assert_eq!(kernel.cx().yield_now(), Err(Error::Closed));
        assert_eq!(kernel.spawn(|_| ()).unwrap_err().error, Error::Closed);
    }

    fn a_task_parks_on_a_grown_segment() {
        run(|cx| {
            let home = cokern_asm::stack_pointer();
            let away = || cx.sleep(MILLISECOND).map(|()| cokern_asm::stack_pointer());
            assert!(cx.maybe_grow(usize::MAX, STACK, away).unwrap().unwrap() > home);
        });
    }

    fn a_step_that_ends_with_a_task_ready_does_not_lose_it() {
        let stacks = [const { TaskStorage::<STACK>::new() }; 1];
        // SAFETY: the kernel ends before the stacks do.
        let builder = builder(Poller::new(board::timer())).stacks(unsafe { forever(&stacks) });
        let mut kernel = builder.build_in(&KERNEL).unwrap();
        kernel.spawn(|cx| (0..3).try_for_each(|_| cx.yield_now())).unwrap().detach();
        assert!((0..10).any(|_| kernel.step(Budget::slices(1)).unwrap().is_finished()));
    }

    fn a_listener_hears_a_stepped_kernel_whose_storage_is_then_reused() {
        static SUSPENSIONS: AtomicU32 = AtomicU32::new(0);
        fn listen(_: Subject<'_>, state: State<'_>) {
            SUSPENSIONS.fetch_add(matches!(state, State::Suspended(_)).into(), Relaxed);
        }
        let stacks = [const { TaskStorage::<STACK>::new() }; 1];
        for round in 1..=2 {
            // SAFETY: each kernel ends before the stacks do.
            let builder = builder(Poller::new(board::timer())).stacks(unsafe { forever(&stacks) });
            let mut kernel = builder.listener(&listen).build_in(&KERNEL).unwrap();
            kernel.spawn(|cx| cx.sleep(MILLISECOND)).unwrap().detach();
            while !kernel.step(Budget::slices(1)).unwrap().is_finished() {}
            assert_eq!(SUSPENSIONS.load(Relaxed), round);
        }
    }
);

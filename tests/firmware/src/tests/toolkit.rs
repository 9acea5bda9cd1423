//! Channels, locks, `select` and the pool, with no heap.

use cokern::channel::ChannelStorage;
use cokern::pool::{Pool, PoolStorage};
use cokern::sync::Mutex;
use cokern::{Cx, Error, Signal};
use portable_atomic::{AtomicU32, Ordering::Relaxed};

use crate::board;
use crate::harness::{MILLISECOND, Poller, STACK, run_on, tests};

static CHANNEL: ChannelStorage<u32, 2> = ChannelStorage::new();

fn run(main: fn(&Cx)) {
    run_on::<{ STACK * 5 / 4 }, 3>(Poller::new(board::timer()), main);
}

tests!(
    fn a_channel_keeps_order_and_its_storage_is_reused() {
        run(|cx| {
            for _ in 0..2 {
                let (sender, receiver) = CHANNEL.channel().unwrap();
                assert_eq!(CHANNEL.channel().err(), Some(Error::NoStorage));
                cx.spawn(move |cx| (0..100).try_for_each(|n| sender.send(cx, n))).unwrap().detach();
                assert!(receiver.iter(cx).eq((0..100).map(Ok)));
            }
        });
    }

    fn a_mutex_holds_across_a_sleep() {
        run(|cx| {
            let total = Mutex::new(0);
            let add = |cx: &Cx| {
                let mut total = total.lock(cx).unwrap();
                let before = *total;
                cx.sleep(MILLISECOND).unwrap();
                *total = before + 1;
            };
            cx.scope(|scope| [(); 2].map(|()| drop(scope.spawn(add).unwrap())));
            assert_eq!(total.into_inner(), 2);
        });
    }

    fn select_hears_an_interrupt() {
        static SIGNAL: Signal = Signal::new();
        run(|cx| {
            let (_sender, receiver) = CHANNEL.channel().unwrap();
            board::interrupt_after(9_000_000, || SIGNAL.raise());
            let winner = cokern::select! { cx;
                _ = recv(&receiver) => "channel",
                () = signal(&SIGNAL) => "signal",
                () = deadline(cx.now() + 900 * MILLISECOND) => "deadline",
            };
            assert_eq!(winner, Ok("signal"));
        });
    }

    fn a_pool_bounds_its_jobs_and_cancels_them() {
        static POOL: PoolStorage<3> = PoolStorage::new();
        static RUNNING: AtomicU32 = AtomicU32::new(0);
        static DONE: AtomicU32 = AtomicU32::new(0);
        fn job(cx: &Cx) {
            assert!(RUNNING.fetch_add(1, Relaxed) < 2);
            cx.sleep(10 * MILLISECOND).unwrap();
            RUNNING.fetch_sub(1, Relaxed);
            DONE.fetch_add(1, Relaxed);
        }
        run(|cx| {
            let pool = Pool::builder(2).build_in(cx, &POOL).unwrap();
            (0..20).for_each(|_| drop(pool.submit(cx, job).unwrap()));
            pool.wait(cx).unwrap();
            assert_eq!((DONE.load(Relaxed), cx.counters().spawned), (20, 3));
            let endless = pool.submit(cx, |cx| cx.sleep(core::time::Duration::MAX)).unwrap();
            cx.sleep(MILLISECOND).unwrap();
            endless.cancel();
            assert_eq!(endless.join(cx).unwrap(), Err(Error::Cancelled));
        });
    }
);

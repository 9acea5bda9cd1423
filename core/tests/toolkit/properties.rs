//! Random programs under random schedules, timeouts and cancellations.

use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;

use cokern::inspect::TaskId;
use cokern::kernel::{Call, Policy, Priority};
use cokern::pool::Pool;
use cokern::sync::{RwLock, Semaphore};
use cokern::{Cx, Error, Kernel, channel, select};
use cokern_mock::Mock;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::support::{Log, ms, on_drop};

/// Makes every choice from a list.
struct Scripted(Cell<std::vec::IntoIter<u8>>);

impl Policy for Scripted {
    fn pick(&self, ready: &mut dyn Iterator<Item = (TaskId, Priority)>) -> usize {
        self.choose(ready.count())
    }

    fn preempt(&self, _: Call) -> bool {
        self.choose(2) == 1
    }

    fn choose(&self, options: usize) -> usize {
        let mut choices = self.0.take();
        let choice = choices.next().unwrap_or(0);
        self.0.set(choices);
        usize::from(choice) % options
    }
}

/// What to do, to which or how much, and within how many milliseconds.
type Step = (u8, usize, u64);

#[derive(Clone, Debug)]
struct Program {
    /// The steps of each task, and when it is cancelled.
    tasks: Vec<(Vec<Step>, u64)>,
    schedule: Vec<u8>,
}

fn program() -> impl Strategy<Value = Program> {
    let task = (vec((any::<u8>(), 0..3usize, 0..5u64), 0..12), 0..30u64);
    (vec(task, 1..7), vec(any::<u8>(), 0..400))
        .prop_map(|(tasks, schedule)| Program { tasks, schedule })
}

impl Program {
    /// Runs `test`, which is given a way to run the tasks. Afterwards every task must have ended.
    fn run(self, test: impl FnOnce(&Cx, &dyn Fn(&dyn Fn(&Cx, u8, usize) -> Outcome)) + 'static) {
        let policy = Rc::new(Scripted(Cell::new(self.schedule.into_iter())));
        let mut kernel = Kernel::builder(Mock::new()).policy(policy).build();
        let main = kernel.spawn(move |cx| test(cx, &|step| run_tasks(cx, &self.tasks, step)));
        kernel.join(main.unwrap()).unwrap();
        kernel.run().unwrap();
    }
}

type Outcome = cokern::Result<()>;

fn run_tasks(cx: &Cx, tasks: &[(Vec<Step>, u64)], step: &dyn Fn(&Cx, u8, usize) -> Outcome) {
    cx.scope(|scope| {
        for (steps, cancel_at) in tasks {
            let task = scope.spawn(move |cx| {
                for &(kind, which, limit) in steps {
                    let _ = cx.timeout(ms(limit), || step(cx, kind, which));
                }
            });
            scope
                .spawn(|cx| cx.sleep(ms(*cancel_at)).map(|()| task.unwrap().cancel()))
                .unwrap()
                .detach();
        }
    });
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(0xC0CE),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn a_channel_is_a_bounded_queue(capacity in 0..40usize, sends in vec(prop::bool::weighted(0.6), 0..300)) {
        let ((sender, receiver), mut model) = (channel::bounded(capacity), VecDeque::new());
        for (n, send) in sends.into_iter().enumerate() {
            if send {
                prop_assert_eq!(sender.try_send(Box::new(n)).is_ok(), model.len() < capacity);
                model.push_back(Box::new(n));
                model.truncate(capacity);
            } else {
                prop_assert_eq!(receiver.try_recv().ok(), model.pop_front());
            }
        }
    }

    #[test]
    fn each_message_that_was_sent_arrives_once(program in program()) {
        program.run(|_, run| {
            let channels = [0, 1, 3].map(channel::bounded);
            let (next, sent, received) = (Cell::new(0), Log::new(), Log::new());
            run(&|cx, kind, which| {
                let ((sender, receiver), (_, other)) = (&channels[which], &channels[(which + 1) % 3]);
                let number = next.replace(next.get() + 1);
                let mut offer = Some(number);
                match kind % 64 {
                    0 => sender.close(),
                    1..22 => sender.send(cx, number).map(|()| sent.push(number))?,
                    22..40 => received.push(receiver.recv(cx)?),
                    _ => select! { cx;
                        done = send(sender, &mut offer), if kind < 160 => done.map(|()| sent.push(number))?,
                        message = recv(receiver) => received.push(message?),
                        message = recv(other) => received.push(message?),
                        () = deadline(cx.now() + ms(2)) => (),
                    }?,
                }
                Ok(())
            });
            let (mut sent, mut received) = (sent.take(), received.take());
            for (_, receiver) in &channels {
                received.extend(std::iter::from_fn(|| receiver.try_recv().ok()));
            }
            sent.sort_unstable();
            received.sort_unstable();
            assert_eq!(sent, received);
        });
    }

    #[test]
    fn locks_admit_no_more_than_they_should_and_end_up_free(program in program()) {
        program.run(|_, run| {
            let (lock, semaphore) = (RwLock::new(()), Semaphore::new(3));
            let hold = |cx: &Cx, used: &Cell<usize>, amount, most| {
                used.update(|used| used + amount);
                assert!(used.get() <= most);
                let _leave = on_drop(|| used.update(|used| used - amount));
                cx.sleep(ms(1))
            };
            let (inside, permits) = (Cell::new(0), Cell::new(0));
            run(&|cx, kind, count| match kind % 3 {
                0 => lock.read(cx).and_then(|_held| hold(cx, &inside, 1, 100)),
                1 => lock.write(cx).and_then(|_held| hold(cx, &inside, 100, 100)),
                _ => semaphore.acquire_many(cx, count + 1).and_then(|_held| hold(cx, &permits, count + 1, 3)),
            });
            assert!(lock.try_write().is_ok());
            assert_eq!(semaphore.available_permits(), 3);
        });
    }

    #[test]
    fn a_pool_starts_each_job_at_once_and_keeps_its_bound(program in program()) {
        program.run(|cx, run| {
            let pool = Pool::builder(3).preallocate(1).idle_timeout(ms(1)).build(cx).unwrap();
            let (alive, inside) = (Rc::new(()), Rc::new(Cell::new(0)));
            run(&|cx, kind, which| {
                let priority = [Priority::Low, Priority::Normal, Priority::High][which];
                let submit = || {
                    let (alive, inside, queued) = (alive.clone(), inside.clone(), Rc::new(Cell::new(None)));
                    let noted = queued.clone();
                    let job = pool.job().priority(priority).submit(cx, move |cx| {
                        assert_eq!(queued.get(), Some(cx.now()), "it was held up");
                        assert!(inside.replace(inside.get() + 1) < 3);
                        let _ = cx.sleep(ms(u64::from(kind / 64)));
                        inside.update(|count| count - 1);
                        alive
                    })?;
                    noted.set(Some(cx.now()));
                    Ok::<_, Error>(job)
                };
                match kind % 16 {
                    0 => pool.close(),
                    1 | 2 => pool.reopen()?,
                    3 => pool.set_capacity(which + 1)?,
                    4 => pool.cancel_all(),
                    5 => submit()?.cancel(),
                    6 => submit().and_then(|job| cx.sleep(ms(1)).map(|()| job.cancel()))?,
                    7 => cx.sleep(ms(2))?,
                    _ => drop(submit()?),
                }
                Ok(())
            });
            pool.shutdown(cx, ms(10)).unwrap();
            assert_eq!((pool.waiting(), pool.idle(), Rc::strong_count(&alive)), (0, 0, 1));
            assert_eq!(cx.counters().failed, 0);
        });
    }
}

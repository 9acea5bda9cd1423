use std::cell::RefCell;
use std::rc::Rc;
use std::task::Waker;

use cokern::kernel::{Wait, Watcher};
use cokern::poller::{Events, Interest, Source, Timeout, Watch};
use cokern::{Budget, Cx, Error, Instant, Kernel, Poller};

use crate::support::{at, ms, run_with};

const SOURCE: Source = Source(7);

#[test]
fn a_reader_and_a_writer_wake_by_themselves() {
    run_with(|cx, mock| {
        let spawn = |interest| cx.spawn(move |cx| (cx.wait(SOURCE, interest), cx.now())).unwrap();
        let [reader, writer] = [Interest::READABLE, Interest::WRITABLE].map(spawn);
        mock.trigger_at(at(2), SOURCE, Interest::WRITABLE);
        mock.trigger_at(at(4), SOURCE, Interest::READABLE);
        assert_eq!(reader.join(cx).unwrap(), (Ok(Interest::READABLE), at(4)));
        assert_eq!(writer.join(cx).unwrap(), (Ok(Interest::WRITABLE), at(2)));
    });
}

#[test]
fn the_watch_narrows_and_ends_as_waiters_leave() {
    run_with(|cx, mock| {
        for (interest, limit) in [(Interest::READABLE, 2), (Interest::WRITABLE, 4)] {
            cx.spawn(move |cx| cx.timeout(ms(limit), || cx.wait(SOURCE, interest)))
                .unwrap()
                .detach();
        }
        let watched =
            [1, 3, 5].map(|time| cx.sleep_until(at(time)).map(|()| mock.watched(SOURCE)).unwrap());
        assert_eq!(
            watched,
            [Interest::READABLE | Interest::WRITABLE, Interest::WRITABLE, Interest::empty()]
        );
    });
}

#[test]
fn one_wait_can_cover_several_sources() {
    run_with(|cx, mock| {
        let mut watchers = [1, 2, 2].map(|source| Watcher::new(Source(source), Interest::READABLE));
        assert_eq!(cx.park_on(&Wait::new("any").until(at(1)), &mut watchers), Err(Error::TimedOut));
        mock.trigger_at(at(3), Source(2), Interest::all());
        cx.park_on(&Wait::new("any"), &mut watchers).unwrap();
        assert_eq!(watchers.map(|watcher| watcher.ready().is_empty()), [true, false, false]);
        assert!(mock.watched(Source(1)).is_empty());
        assert_eq!(cx.wait(SOURCE, Interest::empty()), Err(Error::InvalidInput));
    });
}

#[test]
fn an_event_beats_a_timeout_at_the_same_moment() {
    run_with(|cx, mock| {
        mock.trigger_at(at(5), SOURCE, Interest::READABLE);
        assert_eq!(
            cx.timeout(ms(5), || cx.wait(SOURCE, Interest::READABLE)),
            Ok(Interest::READABLE)
        );
    });
}

#[test]
fn closing_a_source_wakes_its_waiters() {
    run_with(|cx, mock| {
        let reader = cx.spawn(|cx| cx.wait(SOURCE, Interest::READABLE)).unwrap();
        cx.yield_now().unwrap();
        cx.wake_source(SOURCE);
        assert!(mock.watched(SOURCE).is_empty());
        assert_eq!(reader.join(cx).unwrap(), Ok(Interest::READABLE));
    });
}

/// Reports whatever the test queues, and shows it every watch.
#[derive(Default)]
struct Puppet {
    watches: Rc<RefCell<Vec<Watch>>>,
    events: Vec<Watch>,
    refuse: bool,
}

impl Poller for Puppet {
    fn now(&self) -> Instant {
        Instant::ZERO
    }

    fn watch(&mut self, watch: Watch) -> cokern::Result<()> {
        self.watches.borrow_mut().push(watch);
        if self.refuse { Err(Error::Full) } else { Ok(()) }
    }

    fn unwatch(&mut self, _: Source) {}

    fn poll(&mut self, _: Timeout, events: &mut Events<'_>) -> cokern::Result<()> {
        self.events.drain(..).for_each(|watch| events.push(watch, Interest::all()));
        Ok(())
    }

    fn waker(&self) -> Waker {
        Waker::noop().clone()
    }
}

#[test]
fn a_late_event_does_not_wake_a_newer_waiter() {
    let mut kernel = Kernel::new(Puppet::default());
    let watches = Rc::clone(&kernel.poller().watches);
    let wait = |cx: &Cx| cx.wait(SOURCE, Interest::READABLE);
    let old = kernel.spawn(wait).unwrap();
    kernel.step(Budget::default()).unwrap();
    old.cancel();
    let new = kernel.spawn(wait).unwrap();
    kernel.step(Budget::default()).unwrap();

    for (index, wakes) in [(0, false), (1, true)] {
        kernel.poller().events.push(watches.borrow()[index]);
        kernel.step(Budget::default()).unwrap();
        assert_eq!(new.is_finished(), wakes);
    }
}

#[test]
fn a_refused_watch_is_the_waiters_error() {
    let mut kernel = Kernel::new(Puppet { refuse: true, ..Puppet::default() });
    let task = kernel.spawn(|cx| cx.wait(SOURCE, Interest::READABLE)).unwrap();
    assert_eq!(kernel.join(task).unwrap(), Err(Error::Full));
}

#[test]
fn a_waker_can_end_a_wait_on_sources() {
    run_with(|cx, mock| {
        let (stop, waker) = (Rc::new(std::cell::Cell::new(false)), cx.waker().unwrap());
        let flag = Rc::clone(&stop);
        cx.spawn(move |cx| {
            for last in [false, true] {
                cx.sleep(ms(1)).unwrap();
                flag.set(last);
                waker.wake_by_ref();
            }
        })
        .unwrap()
        .detach();
        let mut watchers = [Watcher::new(SOURCE, Interest::READABLE)];
        cx.park_on_until(&Wait::new("either"), &mut watchers, || stop.get()).unwrap();
        assert_eq!(cx.now(), at(2));
        assert!(watchers[0].ready().is_empty() && mock.watched(SOURCE).is_empty());
    });
}

#[test]
fn a_check_that_suspends_leaves_no_task_behind_in_the_wait_set() {
    let mock = cokern_mock::Mock::new();
    let mut kernel = Kernel::new(mock.clone());
    let own = kernel.cx().clone();
    let waiting = cokern::Coroutine::new(move |yielder, ()| {
        let mut watchers = [Watcher::new(Source(1), Interest::READABLE)];
        let check = || (yielder.suspend(()), false).1;
        own.park_on_until(&Wait::new("wait"), &mut watchers, check).map(|()| watchers[0].ready())
    });
    let mut waiting = waiting.unwrap();
    // With a size of its own, the task has a whole mapping, which goes soon after it.
    let first = kernel.task().stack_size(100 << 20);
    let first = first.spawn(|cx| cx.resume(&mut waiting, ()).map(|_| waiting)).unwrap();
    let mut waiting = kernel.join(first).unwrap().unwrap();
    drop(cokern::stack::Stack::new(4096));

    mock.trigger(Source(1), Interest::READABLE);
    let second = kernel.spawn(move |cx| cx.resume(&mut waiting, ())).unwrap();
    let ready = cokern::Resumed::Returned(Ok(Interest::READABLE));
    assert_eq!(kernel.join(second).unwrap().unwrap(), ready);
}

#[test]
fn an_event_during_a_check_that_blocks_ends_the_wait() {
    run_with(|cx, mock| {
        mock.trigger_at(at(1), Source(1), Interest::READABLE);
        let mut watchers = [Watcher::new(Source(1), Interest::READABLE)];
        let waited =
            cx.park_on_until(&Wait::new("wait"), &mut watchers, || cx.sleep(ms(2)).is_err());
        assert_eq!((waited, watchers[0].ready()), (Ok(()), Interest::READABLE));
    });
}

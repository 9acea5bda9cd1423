use std::fmt::{self, Write};
use std::hint::black_box;
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use cokern::coroutine::CoroutineBuilder;
use cokern::inspect::{Listener, State, Subject, Tracing};
use cokern::poller::{Interest, Source};
use cokern::{Budget, Cx, Kernel};
use cokern_mock::Mock;
use tracing::span;

use crate::support::{Log, at, ms, run};

fn recorder(log: &Log<String>) -> Rc<impl Listener + 'static> {
    let log = log.clone();
    Rc::new(move |subject: Subject<'_>, state: State<'_>| {
        log.push(match state {
            State::Suspended(wait) => {
                format!("{} {} {:?}", subject.name, wait.operation, wait.wake_at)
            }
            state => format!("{} {state:?}", subject.name),
        });
    })
}

fn eventful(cx: &Cx) {
    cx.yield_now().unwrap();
    cx.syscall("read", || ());
    cx.sleep(ms(3)).unwrap();
    panic!("oops");
}

#[test]
fn a_listener_hears_every_transition_of_a_task() {
    let log = Log::new();
    let mut kernel = Kernel::builder(Mock::new()).listener(recorder(&log)).build();
    kernel.task().name("a").spawn(eventful).unwrap().detach();
    kernel.task().name("b").spawn(|_| ()).unwrap().detach();
    kernel.run().unwrap();
    let expected = "a Ready, b Ready, a Running, a Ready, b Running, b Complete, a Running, \
        a InSyscall(\"read\"), a Running, a sleep Some(3ms), a Ready, a Running, a Failed(\"oops\")";
    assert_eq!(log.take().join(", "), expected);
}

#[test]
fn a_listener_hears_every_transition_of_a_coroutine() {
    let log = Log::new();
    let build = CoroutineBuilder::new().name("c").listener(recorder(&log));
    assert_eq!(build.build(|yielder, ()| yielder.suspend(1)).unwrap().count(), 1);
    assert_eq!(log.take(), ["c Ready", "c Running", "c suspend None", "c Running", "c Complete"]);
}

#[test]
fn reports_say_what_each_task_waits_on() {
    run(|cx| {
        let line = line!() + 2;
        let reader =
            cx.spawn(|cx| cx.timeout(ms(8), || cx.wait(Source(4), Interest::READABLE))).unwrap();
        assert_eq!(reader.state(), State::Ready);
        cx.yield_now().unwrap();
        let reports: Vec<_> = cx.syscall("stat", || cx.tasks().collect());
        assert_eq!(
            (reports[0].state, reports[1].state),
            (State::InSyscall("stat"), reader.state())
        );
        let State::Suspended(wait) = reader.state() else { panic!("not suspended") };
        assert_eq!((wait.source, wait.wake_at), (Some(Source(4)), Some(at(8))));
        assert_eq!(wait.location.map(|at| (at.file(), at.line())), Some((file!(), line)));
        assert!(reports.iter().all(|task| (1..task.stack_size / 2).contains(&task.stack_used)));
    });
}

#[test]
fn a_name_stays_on_its_line_of_a_dump() {
    let kernel = Kernel::new(Mock::new());
    for _ in 0..3 {
        kernel.task().name("a'\ntask 9\u{1b}[2J").spawn(|_| ()).unwrap().detach();
    }
    let dump = kernel.cx().dump().limit(1).to_string();
    assert!(dump.starts_with(r"task 1 'a\'\ntask 9\u{1b}[2J': ready (stack: "), "{dump}");
    assert_eq!(dump.lines().skip(1).collect::<Vec<_>>(), ["and 2 more"]);
}

#[test]
fn a_dump_can_go_to_a_writer_that_blocks_while_tasks_come_and_go() {
    struct Slow<'a>(&'a Cx, String);
    impl Write for Slow<'_> {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            self.0.spawn(|_| ()).unwrap().detach();
            self.0.sleep(ms(1)).unwrap();
            self.1.write_str(text)
        }
    }
    run(|cx| {
        for life in [5, 10_000, 20, 10_000] {
            cx.task().name(&life.to_string()).spawn(move |cx| cx.sleep(ms(life))).unwrap().detach();
        }
        let mut out = Slow(cx, String::new());
        write!(out, "{}", cx.dump()).unwrap();
        let listed: Vec<_> = out.1.lines().flat_map(|line| line.split(':').next()).collect();
        assert_eq!(listed, ["task 1", "task 3 '10000'", "task 5 '10000'"]);
    });
}

#[test]
#[cfg_attr(target_env = "msvc", ignore = "Wine finds too few names in a PDB file")]
fn a_dump_has_the_backtrace_of_each_parked_task() {
    #[inline(never)]
    fn where_it_parks(cx: &Cx) {
        black_box(cx.sleep(ms(1))).unwrap();
    }
    #[inline(never)]
    fn take_dump(cx: &Cx) -> String {
        black_box(cx.dump().with_backtraces().to_string())
    }
    let mut kernel = Kernel::new(Mock::new());
    kernel
        .spawn(|cx| cx.maybe_grow(usize::MAX, 64 << 10, || black_box(where_it_parks)(cx)))
        .unwrap()
        .detach();
    kernel.step(Budget::default()).unwrap();
    let from_outside = take_dump(kernel.cx());
    let task = kernel.spawn(take_dump).unwrap();
    for dump in [from_outside, kernel.join(task).unwrap()] {
        assert!(dump.contains("where_it_parks") && !dump.contains("take_dump"), "{dump}");
        assert!(!dump.contains("force_capture") && !dump.contains("run_ready"), "{dump}");
    }
    kernel.run().unwrap();
}

/// Writes each event as a line.
struct Lines(Arc<Mutex<String>>);

impl tracing::Subscriber for Lines {
    fn enabled(&self, metadata: &tracing::Metadata<'_>) -> bool {
        metadata.target() == "cokern"
    }

    fn event(&self, event: &tracing::Event<'_>) {
        let mut text = self.0.lock().unwrap();
        write!(text, "\n{}", event.metadata().level()).unwrap();
        event.record(&mut |field: &tracing::field::Field, value: &dyn fmt::Debug| {
            write!(text, " {field}={value:?}").unwrap();
        });
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

#[test]
fn the_tracing_listener_emits_events() {
    let text = Arc::default();
    tracing::subscriber::with_default(Lines(Arc::clone(&text)), || {
        let mut kernel = Kernel::builder(Mock::new()).listener(&Tracing).build();
        kernel.task().name("a").spawn(eventful).unwrap().detach();
        kernel.run().unwrap();
    });
    let text = text.lock().unwrap();
    assert!(
        text.contains("\nTRACE id=1 name=\"a\" state=\"suspended\" operation=\"sleep\""),
        "{text}"
    );
    assert!(text.ends_with("\nERROR id=1 name=\"a\" state=\"failed\" panic=\"oops\""), "{text}");
}

#[test]
fn a_system_call_is_reported_again_after_a_nested_one() {
    run(|cx| {
        let state = || cx.tasks().next().unwrap().state;
        cx.syscall("outer", || {
            assert_eq!(cx.syscall("inner", state), State::InSyscall("inner"));
            assert_eq!(state(), State::InSyscall("outer"));
        });
        assert_eq!(state(), State::Running);
    });
}

#[test]
fn two_listings_at_once_each_see_every_task_while_others_end() {
    run(|cx| {
        let spawn = |_| cx.task().stack_size(32 << 10).spawn(Cx::park).unwrap();
        let tasks: Vec<_> = (0..20).map(spawn).collect();
        let (mut ahead, mut behind) = (cx.tasks().skip(1), cx.tasks().skip(1));
        for pair in tasks.chunks(2) {
            let ids = [pair[0].id(), pair[1].id()];
            assert!(ahead.by_ref().take(2).map(|task| task.id).eq(ids));
            assert!(behind.by_ref().take(2).map(|task| task.id).eq(ids));
            pair[1].cancel();
            pair[1].wait(cx).unwrap();
        }
        assert!(ahead.chain(behind).next().is_none());
        tasks.iter().for_each(cokern::JoinHandle::cancel);
    });
}

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use cokern::{Cx, Error, Failure, select};
use cokern_os::runtime::Handle;

use crate::support::{LONG, SHORT, join, runtime};

fn await_drain(cx: &Cx) -> cokern::Result<()> {
    select! { cx; () = draining(cx) => () }
}

#[test]
fn an_idle_runtime_drains_without_waiting_for_the_grace() {
    let (runtime, start) = (runtime(3), Instant::now());
    let handle = runtime.clone();
    assert_eq!(runtime.drain(LONG).unwrap().cancelled, 0);
    assert!(start.elapsed() < LONG);
    assert_eq!(handle.spawn(|_| {}).unwrap_err().error, Error::Closed);
}

#[test]
fn no_core_stops_while_another_can_still_give_it_work() {
    /// Ends as soon as it has passed the work on, so that at times no core has a task.
    fn pass_on(runtime: Handle, left: usize, done: Arc<AtomicUsize>) {
        let job = if left.is_multiple_of(5) { runtime.job() } else { runtime.job().core(left % 3) };
        let runtime = runtime.clone();
        let work = move |cx: &Cx| {
            await_drain(cx).unwrap();
            done.fetch_add(1, SeqCst);
            if left > 1 {
                pass_on(runtime, left - 1, done);
            }
        };
        job.spawn(work).unwrap().detach();
    }
    let (runtime, done) = (runtime(3), Arc::default());
    pass_on(runtime.clone(), 300, Arc::clone(&done));
    assert_eq!((runtime.drain(LONG).unwrap().cancelled, done.load(SeqCst)), (0, 300));
}

#[test]
fn what_outlasts_the_grace_is_cancelled_and_counted() {
    let runtime = runtime(2);
    let endless = |core| runtime.job().core(core).spawn(|cx| cx.sleep(Duration::MAX)).unwrap();
    let jobs = [0, 1, 1].map(endless);
    assert_eq!(runtime.drain(SHORT * 200).unwrap().cancelled, 3);
    assert_eq!(jobs.map(join), [Err(Error::Cancelled); 3]);
}

#[test]
fn a_drain_on_its_own_core_says_so_and_goes_on() {
    let runtime = runtime(1);
    let handle = runtime.clone();
    let job = handle.spawn(|cx| (runtime.drain(LONG), await_drain(cx), cx.sleep(SHORT)));
    let (drained, heard, slept) = join(job.unwrap());
    assert!(matches!(drained.unwrap_err().failure(), Some(Failure::Error(Error::WrongContext))));
    assert_eq!((heard, slept), (Ok(()), Ok(())));
}

use std::sync::Arc;

use cokern::{Error, select};
use cokern_os::sync::{Caller, WaitGroup};

use crate::support::{LONG, SHORT, run, runtime, settle, this_thread};

#[test]
fn reaching_zero_ends_every_wait_even_if_the_count_rises_again() {
    static GROUP: WaitGroup = WaitGroup::new();
    run(|cx| {
        GROUP.add(2);
        let waiting = cx.spawn(|cx| cx.timeout(LONG, || GROUP.wait(cx))).unwrap();
        let selecting = cx.spawn(|cx| cx.timeout(LONG, || select! { cx; () = join(&GROUP) => {} }));
        drop(GROUP.done_on_drop());
        settle(cx);
        assert!(!waiting.is_finished());
        GROUP.done();
        GROUP.add(1);
        assert_eq!([waiting, selecting.unwrap()].map(|task| task.join(cx).unwrap()), [Ok(()); 2]);
        assert_eq!(GROUP.wait(Caller::thread_for(SHORT)), Err(Error::TimedOut));
    });
}

#[test]
fn a_job_that_is_refused_counts_as_done() {
    let (runtime, group) = (runtime(1), Arc::new(WaitGroup::new()));
    let spawned = [0, 9].map(|core| {
        let work = group.add_owned();
        runtime.job().core(core).spawn(move |_| drop(work)).is_ok()
    });
    assert_eq!((spawned, group.wait(this_thread())), ([true, false], Ok(())));
}

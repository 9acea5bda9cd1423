use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc;
use std::thread;

use cokern::inspect::{State, Subject};
use cokern::{Error, Kernel};
use cokern_os::runtime::Runtime;

use crate::backend::Backend;
use crate::support::{LONG, SHORT, join};

#[test]
fn a_task_that_keeps_its_core_is_reported_by_name_while_it_does() {
    static HEARD: AtomicBool = AtomicBool::new(false);
    let (limit, (reporter, reports)) = (SHORT * 5, mpsc::channel());
    let runtime = (Runtime::builder().cores(2))
        .watchdog(limit, move |stall| _ = reporter.send(stall.clone()))
        .start_with(|_| {
            let listener = Rc::new(|_: Subject<'_>, _: State<'_>| HEARD.store(true, SeqCst));
            Ok::<_, Error>(Kernel::builder(Backend::new()?).listener(listener).build())
        })
        .unwrap();
    let hog = runtime.job().core(1).name("hog").spawn(move |cx| {
        // A system call is not a yield, so it does not reset the watchdog's count.
        let stall = loop {
            if let Ok(stall) = cx.syscall("recv", || reports.recv_timeout(SHORT)) {
                break stall;
            }
        };
        thread::sleep(limit * 3);
        assert!(reports.try_recv().is_err(), "one stall was reported twice");
        cx.sleep(limit * 3).unwrap();
        assert!(reports.try_recv().is_err(), "a task that sleeps was reported");
        stall
    });
    let stall = join(hog.unwrap());
    assert!(stall.held >= limit);
    assert!(stall.to_string().starts_with("task 1 'hog' has held core 1 for "), "{stall}");
    assert!(HEARD.load(SeqCst), "the kernel's own listener was displaced");
    runtime.shutdown(LONG).unwrap();
}

//! Built with `panic = "abort"`: cancellation still runs destructors, since it unwinds nothing.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use cokern::{Coroutine, Cx, Error};

struct Counted(Rc<Cell<u32>>);

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.update(|drops| drops + 1);
    }
}

fn hold(cx: &Cx, _held: Counted) -> cokern::Result<()> {
    cx.sleep(Duration::from_secs(3600))
}

fn main() {
    if cfg!(panic = "unwind") {
        panic!("run this with `--profile abort`");
    }
    let drops = Rc::new(Cell::new(0));
    let [cancelled, timed_out, scoped, shut_down, unstarted, suspended] =
        [(); 6].map(|()| Counted(Rc::clone(&drops)));

    let body = |cx: &Cx| {
        cx.spawn(|cx| hold(cx, shut_down)).unwrap().detach();
        let task = cx.spawn(|cx| {
            cx.scope(|scope| scope.spawn(|cx| hold(cx, scoped)).map(drop))
                .ok()
                .map(|()| hold(cx, cancelled))
        });
        let task = task.unwrap();
        assert_eq!(
            cx.timeout(Duration::from_millis(1), || hold(cx, timed_out)),
            Err(Error::TimedOut)
        );
        task.cancel();
        assert_eq!(task.join(cx).unwrap(), Some(Err(Error::Cancelled)));
    };
    cokern_polling::run(body).unwrap();
    assert_eq!(drops.get(), 4);

    drop(Coroutine::<(), (), ()>::new(|_, ()| drop(unstarted)).unwrap());
    assert_eq!(drops.get(), 5);

    // This one would need unwinding, so it is leaked.
    let mut coroutine = Coroutine::new(|yielder, ()| (suspended, yielder.suspend(())).1).unwrap();
    coroutine.next();
    assert!(coroutine.into_stack().is_none());
    assert_eq!(drops.get(), 5);
    println!("cancellation ran every destructor");
}

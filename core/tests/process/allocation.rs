use std::time::Duration;

use cokern::{Coroutine, Cx, Kernel, Signal};
use cokern_mock::Mock;

#[test]
fn the_steady_state_allocates_nothing() {
    fn round(cx: &Cx) {
        let signal = Signal::new();
        let named = cx.task().name("named").stack_size(32 << 10).spawn(Cx::yield_now).unwrap();
        cx.spawn(|cx| cx.sleep(Duration::from_millis(1))).unwrap().detach();
        cx.scope(|scope| {
            scope.spawn(|cx| signal.wait(cx)).unwrap().detach();
            cx.timeout(Duration::from_millis(2), || cx.park()).unwrap_err();
            signal.raise();
        });
        named.join(cx).unwrap().unwrap();
        assert_eq!(Coroutine::new(|yielder, ()| yielder.suspend(1)).unwrap().sum::<u8>(), 1);
    }
    let mut kernel = Kernel::new(Mock::new());
    let task = kernel.spawn(|cx| {
        // The first rounds map stacks; the control shows that counting works.
        (0..200).for_each(|_| round(cx));
        let count = |f: &dyn Fn()| allocation_counter::measure(f).count_total;
        [
            count(&|| (0..1000).for_each(|_| round(cx))),
            count(&|| drop(std::hint::black_box(Box::new(1)))),
        ]
    });
    assert_eq!(kernel.join(task.unwrap()).unwrap(), [0, 1]);
}

//! A stream behind a handle that is `Send` and `Sync`.

use std::io::{Read, Write};
use std::rc::Rc;
use std::sync::Arc;
use std::thread;

use cokern::{Cx, Error, ThreadBound};

use crate::harness::{MOMENT, pair};

suite! {
    portable it_parks_its_task_and_closes_when_dropped,
    portable a_message_that_is_given_up_stays_whole,
    real another_thread_can_neither_use_nor_close_it,
}

fn it_parks_its_task_and_closes_when_dropped(cx: &Cx) {
    let (mut near, mut far) = <[_; 2]>::from(pair(cx)).map(ThreadBound::new).into();
    let reader = cx.spawn(move |_| std::io::read_to_string(&mut far)).unwrap();
    cx.sleep(MOMENT).unwrap();
    write!(near, "at {MOMENT:?}").unwrap();
    drop(near);
    assert_eq!(reader.join(cx).unwrap().unwrap(), "at 10ms");
}

fn a_message_that_is_given_up_stays_whole(cx: &Cx) {
    let (near, far) = pair(cx);
    far.write_all(b"he").unwrap();
    near.peek(&mut [0]).unwrap();
    let (mut near, mut word) = (ThreadBound::new(near), [0; 5]);
    assert!(cx.time_limit(MOMENT, || near.read_exact(&mut word)).is_err());
    far.write_all(b"llo").unwrap();
    drop(far);
    near.read_exact(&mut word).unwrap();
    assert_eq!(&word, b"hello");
}

fn another_thread_can_neither_use_nor_close_it(cx: &Cx) {
    let (near, far) = pair(cx);
    let mut near = ThreadBound::new(near);
    let elsewhere = thread::spawn(move || Error::from(near.write(b"lost").unwrap_err()));
    assert_eq!(elsewhere.join().unwrap(), Error::WrongContext);
    assert!(cx.time_limit(MOMENT, || far.read(&mut [0])).is_err());
    let _next = ThreadBound::new(());
    assert_eq!(far.read(&mut [0]), Ok(0));
}

#[test]
fn a_handle_reaches_no_value_of_another_thread_and_outlives_its_own() {
    let alive = Arc::new(());
    let value = Arc::clone(&alive);
    let first = thread::spawn(|| ThreadBound::new(Rc::new(value))).join().unwrap();
    assert_eq!(Arc::strong_count(&alive), 1);
    let second = thread::spawn(move || {
        // As the first value of its thread, it has the same key and type.
        let own = ThreadBound::new(Rc::new(alive));
        assert_eq!(first.with(|_| ()), Err(Error::WrongContext));
        drop(first);
        assert_eq!(own.with(|_| ()), Ok(()));
    });
    second.join().unwrap();
}

//! Which errors a timeout takes for its own.

use std::fmt::Debug;
use std::io;

use cokern::{Cx, Error, Failure, Kernel, channel};
use cokern_mock::Mock;

use crate::support::{ms, run};

type Boxed = Box<dyn std::error::Error>;

#[derive(Debug)]
#[allow(dead_code, reason = "it is read through `Debug`")]
enum Own {
    Kernel(Error),
    Io(io::Error),
    Rollback(Error),
}

impl From<Error> for Own {
    fn from(error: Error) -> Self {
        Self::Kernel(error)
    }
}

/// What comes out of an expired timeout whose closure makes `convert` of its cancellation.
fn outcome<E: From<Error> + Debug + 'static>(convert: fn(Error) -> E) -> String {
    let error = run(move |cx| cx.timeout(ms(1), || cx.sleep(ms(2)).map_err(convert))).unwrap_err();
    format!("{error:?}").trim_start().lines().next().unwrap().into()
}

#[test]
fn a_cancellation_is_replaced_in_whatever_form_it_is_passed_on() {
    assert_eq!(outcome(|error| error), "TimedOut");
    assert_eq!(outcome(io::Error::from), "Custom { kind: TimedOut, error: TimedOut }");
    assert_eq!(outcome(Failure::from), "timed out");
    assert_eq!(outcome(Own::from), "Kernel(TimedOut)");
    assert_eq!(outcome(|error| Own::Io(error.into())), "Kernel(TimedOut)");
    assert_eq!(outcome(Boxed::from), "TimedOut");
    assert_eq!(outcome(|error| Boxed::from(io::Error::from(error))), "TimedOut");
    assert_eq!(outcome(|error| Boxed::from(Failure::from(error))), "TimedOut");
    assert_eq!(outcome(anyhow::Error::from), "timed out");
    assert_eq!(outcome(|error| anyhow::Error::from(io::Error::from(error))), "timed out");
}

#[test]
fn any_other_error_comes_out_as_it_is() {
    assert_eq!(outcome(|_| Error::BrokenPipe), "BrokenPipe");
    assert!(
        outcome(|error| io::Error::other(format!("no rollback: {error}"))).contains("no rollback")
    );
    assert_eq!(outcome(Own::Rollback), "Rollback(Cancelled)");
    assert_eq!(outcome(|_| Boxed::from("no rollback")), "\"no rollback\"");
    assert_eq!(outcome(|error| anyhow::Error::from(error).context("no rollback")), "no rollback");
    let refused = run(|cx| {
        let sender = channel::bounded(1).0;
        cx.timeout(ms(1), || (cx.sleep(ms(2)), sender.try_send(7)).1)
    });
    assert_eq!(refused.unwrap_err().error, Error::Closed);
}

#[test]
fn a_call_that_began_in_time_is_not_made_late_by_giving_way() {
    let mock = Mock::new();
    let mut kernel = Kernel::new(mock.clone());
    let (sender, receiver) = channel::unbounded();
    (0..1_000).for_each(|number| sender.try_send(number).unwrap());
    // It takes a second whenever it gets a turn.
    let hog = move |cx: &Cx| while cx.yield_now().map(|()| mock.advance(ms(1_000))).is_ok() {};
    kernel.spawn(hog).unwrap().detach();
    let task = kernel.spawn(move |cx| {
        (0..1_000).try_for_each(|_| cx.timeout(ms(500), || receiver.recv(cx)).map(drop))
    });
    assert_eq!(kernel.join(task.unwrap()).unwrap(), Ok(()));
}

#[test]
fn an_error_whose_text_starts_with_a_heading_is_told_by_its_message() {
    struct Report(String);
    impl Debug for Report {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            write!(f, "\n   0: {}", self.0)
        }
    }
    impl From<Error> for Report {
        fn from(error: Error) -> Self {
            Self(error.to_string())
        }
    }
    let corrupt = |_| Report("corrupt".into());
    assert!(outcome(corrupt).contains("corrupt") && outcome(Report::from).contains("timed out"));
}

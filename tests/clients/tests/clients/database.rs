//! `postgres`, against the PostgreSQL server that `DATABASE` describes.

use std::env;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use cokern::Cx;
use cokern_os::{unblock, unblock_scoped};
use postgres::{Client, NoTls};

use crate::on_each_backend;

fn connect() -> Result<Client> {
    let database = env::var("DATABASE").expect("DATABASE is set by .ci/checks/clients");
    Ok(Client::connect(&database, NoTls)?)
}

/// Connects, and waits on the server until the `Gate` with this key is open.
fn pass(key: i32) -> Result<i32> {
    let query = "SELECT $1::int FROM pg_advisory_lock_shared($1::int)";
    Ok(connect()?.query_one(query, &[&key])?.get(0))
}

/// A lock on the server, which holds queries up. Each test has a key of its own.
struct Gate {
    client: Client,
    key: i32,
}

impl Gate {
    fn close(cx: &Cx, key: i32) -> Result<Self> {
        unblock(cx, move || {
            let mut client = connect()?;
            client.execute("SELECT pg_advisory_lock($1::int)", &[&key])?;
            Ok(Self { client, key })
        })?
    }

    fn await_waiters(&mut self, cx: &Cx, count: i64) -> Result<()> {
        let query = "SELECT count(*) FROM pg_locks WHERE NOT granted AND objid::int = $1";
        while unblock_scoped(cx, || self.client.query_one(query, &[&self.key]))??.get::<_, i64>(0)
            < count
        {
            cx.sleep(Duration::from_millis(5))?;
        }
        Ok(())
    }

    fn open(self, cx: &Cx) -> Result<()> {
        Ok(unblock(cx, || self.client.close())??)
    }
}

#[test]
fn queries_on_helpers_overlap() {
    on_each_backend(|cx| {
        let mut gate = Gate::close(cx, 1)?;
        let spawn = |_| cx.spawn(|cx| unblock(cx, || pass(1))?);
        let tasks = (0..10).map(spawn).collect::<Result<Vec<_>, _>>()?;
        gate.await_waiters(cx, 10)?;
        gate.open(cx)?;
        for task in tasks {
            assert_eq!(task.join(cx)??, 1);
        }
        Ok(())
    });
}

#[test]
fn a_query_on_a_helper_runs_on_when_its_task_is_cancelled() {
    on_each_backend(|cx| {
        let (mut gate, (sender, answers)) = (Gate::close(cx, 2)?, cokern_os::sync::bounded(1));
        let task = cx.spawn(|cx| unblock(cx, move || sender.try_send(pass(2)).unwrap()))?;
        gate.await_waiters(cx, 1)?;
        task.cancel();
        assert_eq!(task.join(cx)?, Err(cokern::Error::Cancelled));
        gate.open(cx)?;
        assert_eq!(answers.recv(cx)??, 2);
        Ok(())
    });
}

/// If this ever fails, the manual's warning needs another look.
#[test]
fn queries_that_overlap_under_the_hook_abort() {
    const NAME: &str = "database::queries_that_overlap_under_the_hook_abort";
    if env::var_os("COKERN_TEST_CHILD").is_none() {
        let mut child = Command::new(env::current_exe().unwrap());
        child.args(["--exact", NAME, "--nocapture"]).env("COKERN_TEST_CHILD", "1");
        let output = child.output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        let (_, end) = said.split_once("one query has ended, and one is parked").expect(&said);
        assert!(end.contains("Cannot start a runtime from within a runtime"), "{said}");
        return assert_eq!(output.status.signal(), Some(rustix::process::Signal::ABORT.as_raw()));
    }
    // SAFETY: it is not safe, since tokio waits inside a thread-local borrow. That is why this is a
    // process of its own, in which tokio's check stops the second call before it uses that state.
    let hooked = |cx: &Cx| unsafe { cokern_hook::with_hooks(cx, || pass(3)) }?;
    on_each_backend(move |cx| {
        assert_eq!(hooked(cx)?, 3);
        let mut gate = Gate::close(cx, 3)?;
        cx.spawn(hooked)?.detach();
        gate.await_waiters(cx, 1)?;
        eprintln!("one query has ended, and one is parked");
        hooked(cx).map(drop)
    });
}

//! What every task is doing, and where.

use std::error::Error;
use std::time::Duration;

use cokern::net::TcpListener;
use cokern::{Cx, Signal};

static RELOAD: Signal = Signal::new();

fn main() -> Result<(), Box<dyn Error>> {
    cokern_polling::run(inspect)?
}

fn inspect(cx: &Cx) -> Result<(), Box<dyn Error>> {
    let listener = TcpListener::bind(cx, "127.0.0.1:0")?;
    cx.task().name("acceptor").spawn(move |_| listener.accept())?.detach();
    cx.task().name("reloader").spawn(|cx| RELOAD.wait(cx))?.detach();
    let backup = cx.task().name("backup").measure_stack().spawn(nightly_backup)?;
    cx.task().name("reporter").spawn(|cx| backup.join(cx))?.detach();
    cx.yield_now()?;

    println!("{}", cx.dump());
    println!("{:?}\n", cx.counters());
    println!("{}", cx.dump().limit(2).with_backtraces());
    Ok(())
}

fn nightly_backup(cx: &Cx) -> cokern::Result<()> {
    cx.sleep(Duration::from_secs(8 * 3600))
}

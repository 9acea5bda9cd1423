//! What turns a function of one connection into a robust server.

use std::time::Duration;

use cokern::net::{TcpListener, TcpStream};
use cokern::{Cx, Error, Result};

/// Serves one connection. An error ends that connection, and nothing else.
pub type Service = fn(&Cx, &TcpStream) -> Result<()>;

/// How long to wait for descriptors or memory to come free, before trying again.
const PAUSE: Duration = Duration::from_millis(50);

/// Gives each connection of `listener` a task, until the kernel drains or this task is cancelled.
pub fn serve(cx: &Cx, listener: &TcpListener, service: Service) -> Result<()> {
    let mut complained = None;
    let mut pause = |error: Error| {
        if matches!(error, Error::Cancelled | Error::Closed) {
            return Err(error);
        }
        if complained.is_none_or(|then| cx.now() - then > Duration::from_secs(10)) {
            complained = Some(cx.now());
            eprintln!("new connections have to wait: {error}");
        }
        cx.sleep(PAUSE)
    };
    loop {
        match listener.accept() {
            Err(Error::Closed) if cx.is_draining() => return Ok(()),
            // The connection stays in the backlog, so trying again at once would spin.
            Err(error) => pause(error)?,
            Ok((stream, _)) => {
                let mut client = move |cx: &Cx| service(cx, &stream);
                while let Err(refused) = cx.spawn(client) {
                    client = refused.value;
                    pause(refused.error)?;
                }
            }
        }
    }
}

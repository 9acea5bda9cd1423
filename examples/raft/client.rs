//! Clients that read and write the register at the same time, and the check of what they have seen.

use std::cell::RefCell;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use cokern::net::UdpSocket;
use cokern::{Cx, Failure, Result};
use todc_utils::specifications::register::{RegisterOperation, RegisterSpecification};
use todc_utils::{Action, WGLChecker};

use crate::message::{self, Message, Request};

const CLIENTS: usize = 3;
const RETRY: Duration = Duration::from_millis(100);
/// A cluster that is silent for this long has no majority, and the client gives up.
const PATIENCE: Duration = Duration::from_secs(60);

/// The start and the end of each operation, in the order in which they happened.
#[derive(Debug, Default)]
pub(crate) struct History(Vec<(usize, Action<RegisterOperation<u64>>)>);

impl History {
    /// Whether each operation can be taken to have happened at one moment between its start and its end.
    pub(crate) fn is_linearizable(&self) -> bool {
        WGLChecker::<RegisterSpecification<u64>>::is_linearizable(
            todc_utils::History::from_actions(self.0.clone()),
        )
    }
}

/// Sends `request` to all nodes until the leader answers.
fn ask(cx: &Cx, socket: &UdpSocket, nodes: &[SocketAddr], request: Request) -> Result<u64> {
    loop {
        nodes.iter().for_each(|node| message::send(socket, &Message::Request(request), *node));
        let deadline = cx.now() + RETRY;
        while let Some((message, _)) = message::receive(cx, socket, deadline)? {
            match message {
                Message::Answer { number, value } if number == request.number => return Ok(value),
                _ => {}
            }
        }
    }
}

/// Has each of a few clients make `count` operations, after a write that gives the register a known value.
pub(crate) fn exercise(cx: &Cx, nodes: &[String], count: u64) -> Result<History, Failure> {
    let (nodes, history) = (&message::resolve(cx, nodes)?, &RefCell::new(History::default()));
    let work = move |cx: &Cx, index: usize, count: u64| -> Result<()> {
        let any: SocketAddr = if nodes[0].is_ipv4() {
            (Ipv4Addr::UNSPECIFIED, 0).into()
        } else {
            (Ipv6Addr::UNSPECIFIED, 0).into()
        };
        let (socket, client) = (UdpSocket::bind(cx, any)?, message::random(cx)?);
        for number in 1..=count {
            let write = (number % 2 == 1).then_some(number * 10 + index as u64);
            let operation =
                |read| write.map_or(RegisterOperation::Read(read), RegisterOperation::Write);
            history.borrow_mut().0.push((index, Action::Call(operation(None))));
            let value = cx
                .timeout(PATIENCE, || ask(cx, &socket, nodes, Request { client, number, write }))?;
            history.borrow_mut().0.push((index, Action::Response(operation(Some(value)))));
            cx.sleep(Duration::from_millis(message::random(cx)? % 100))?;
        }
        Ok(())
    };
    work(cx, CLIENTS, 1)?;
    cx.scope(|scope| {
        let clients =
            Vec::from_iter((0..CLIENTS).map(|index| scope.spawn(move |cx| work(cx, index, count))));
        clients.into_iter().try_for_each(|client| Ok::<_, Failure>(client?.join(cx)??))
    })?;
    Ok(history.take())
}

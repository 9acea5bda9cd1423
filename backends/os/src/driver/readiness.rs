//! Telling a select whether a call would wait.
//!
//! A blocking call only needs to know whether it is worth trying. A select needs the truth, since its
//! arm may go on to make a blocking call. An epoll event is the truth until the next call; after that,
//! unless the call showed the socket to be drained, `poll` is asked.

use std::rc::Rc;
use std::time::Duration;

use cokern::net::Direction::{self, Read, Write};
use cokern::net::Readiness;
use cokern::{Cx, Result};

use super::engine::Engine;
use super::{Kind, Slot};
use crate::sys::readiness::{UNIX_WRITE_RETRY, is_broken_stream, is_ready};

/// A helper thread's call ends without an epoll event, so a select looks this often.
const HELPER_RETRY: Duration = Duration::from_millis(10);

impl Engine {
    #[inline(always)]
    pub(super) fn readiness(
        &self,
        cx: &Cx,
        slot: &Slot,
        direction: Direction,
        fresh: bool,
    ) -> Result<Readiness<'static>> {
        let side = slot.side(direction);
        let has_events = slot.kind == Kind::Tcp || slot.kind == Kind::Socket && direction == Read;
        if fresh || !has_events || !slot.selected.get() {
            return self.look_up_readiness(cx, slot, direction);
        }
        slot.check_origin()?;
        match side.known_ready.get() {
            _ if !side.ready.get() => Ok(pending(slot, direction)),
            Some(false) => Ok(pending(slot, direction)),
            // Other code may have used an exposed descriptor since the event, and an error is
            // reported only once.
            Some(true) if !slot.exposed.get() && !slot.had_exception.get() => {
                Ok(Readiness::ready())
            }
            _ => self.look_up_readiness(cx, slot, direction),
        }
    }

    #[inline(never)]
    fn look_up_readiness(
        &self,
        cx: &Cx,
        slot: &Slot,
        direction: Direction,
    ) -> Result<Readiness<'static>> {
        match slot.helper_has_ended(direction) {
            Some(true) => return Ok(Readiness::ready()),
            Some(false) => return Ok(pending(slot, direction).until(cx.now() + HELPER_RETRY)),
            None => {}
        }
        let may_miss_event = direction == Write && slot.kind == Kind::Socket;
        let ready = slot
            .with_fd(|fd| Ok(is_ready(fd, direction)? || may_miss_event && is_broken_stream(fd)))?;
        // epoll refuses a file that is always ready, and no select has to wait for that.
        self.epoll.keep_watching(slot).or_else(|error| if ready { Ok(()) } else { Err(error) })?;
        let side = slot.side(direction);
        side.known_ready.set(Some(ready));
        if ready {
            side.ready.set(true);
            return Ok(Readiness::ready());
        }
        let pending = pending(slot, direction);
        Ok(if may_miss_event { pending.until(cx.now() + UNIX_WRITE_RETRY) } else { pending })
    }
}

#[inline(always)]
fn pending(slot: &Slot, direction: Direction) -> Readiness<'static> {
    let queue = slot.side(direction).selects.get_or_init(Rc::default);
    Readiness::pending_shared(Rc::clone(queue)).external()
}

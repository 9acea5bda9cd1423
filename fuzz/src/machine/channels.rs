//! Sending, receiving and closing.

use std::rc::Rc;

use cokern::{Cx, Error, Result};

use super::Machine;
use crate::model::{Call, Region};
use crate::program::CHANNELS;

pub fn channel(pick: u8) -> usize {
    usize::from(pick) % CHANNELS
}

impl Machine {
    pub(super) fn send(&self, cx: &Cx, region: &Rc<Region>, pick: u8) -> Result<()> {
        let index = channel(pick);
        let send = |tick| {
            let was_closed = self.model().channels[index].closed;
            let message = self.model().offer(index, tick);
            let outcome = self.channels[index].0.send(cx, Box::new(message));
            if let Err(refused) = &outcome {
                let channel = &mut self.model().channels[index];
                channel.returned(*refused.value);
                assert!(refused.error == Error::Cancelled || channel.closed);
            } else {
                assert!(!was_closed, "a closed channel took a message");
                self.model().sent(index, message);
            }
            outcome.map_err(Error::from)
        };
        self.call(region, Call::Send(index), send).map(drop)
    }

    pub(super) fn receive(&self, cx: &Cx, region: &Rc<Region>, pick: u8) -> Result<()> {
        let index = channel(pick);
        let got = self.call(region, Call::Receive(index), |_| self.channels[index].1.recv(cx))?;
        self.model().received(index, got.ok().map(|message| *message));
        Ok(())
    }

    pub(super) fn close(&self, pick: u8) {
        self.model().channels[channel(pick)].closed = true;
        self.channels[channel(pick)].0.close();
    }
}

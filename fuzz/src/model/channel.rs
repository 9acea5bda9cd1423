//! The messages of one channel.

use std::collections::BTreeMap;

#[derive(Debug, PartialEq, Eq)]
pub struct Message {
    /// The tick of the send or select that offers it.
    pub call: u64,
    /// The tick at which that call succeeded.
    pub sent: Option<u64>,
}

#[derive(Debug, Default)]
pub struct Channel {
    pub capacity: usize,
    pub closed: bool,
    /// Not yet received, by their value, which is the tick at which they were offered.
    pub messages: BTreeMap<u64, Message>,
}

impl Channel {
    /// The number of messages whose send had succeeded before `tick`.
    pub fn held_before(&self, tick: u64) -> usize {
        self.messages.values().filter(|one| one.sent.is_some_and(|sent| sent < tick)).count()
    }

    pub fn held(&self) -> usize {
        self.held_before(u64::MAX)
    }

    /// The number of messages, held or only offered, apart from those of `call`: a select does not
    /// receive from itself.
    pub fn not_from(&self, call: u64) -> usize {
        self.messages.values().filter(|one| one.call != call).count()
    }

    /// The sender has `message` back.
    pub fn returned(&mut self, message: u64) {
        let offer = self.messages.remove(&message);
        assert!(offer.is_some_and(|offer| offer.sent.is_none()), "sent and refused");
    }

    /// `message` is `None` if the channel was said to be closed and empty. The other `receivers`
    /// may have been handed earlier messages, and not yet have returned.
    pub fn received(&mut self, message: Option<u64>, receivers: usize) {
        match message {
            Some(message) => {
                assert!(self.messages.remove(&message).is_some(), "not sent, or twice")
            }
            None => assert!(self.closed, "an open channel was said to be closed"),
        }
        let earlier = self.held_before(message.unwrap_or(u64::MAX));
        assert!(earlier <= receivers, "a message was passed over");
    }
}

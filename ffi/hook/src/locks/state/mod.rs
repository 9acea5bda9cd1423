//! Who holds each lock, and who waits for it. Nothing here decides when to wait or whom to wake.

pub(super) mod owners;
pub(super) mod table;

pub(super) mod raw_mutex;

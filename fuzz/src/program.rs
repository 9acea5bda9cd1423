//! What the fuzzer makes up.

use arbitrary::Arbitrary;

pub const CHANNELS: usize = 3;
pub const LOCKS: usize = 2;
pub const SOURCES: usize = 3;

#[derive(Arbitrary, Debug)]
pub struct Program {
    pub capacities: [u8; CHANNELS],
    /// The budget of each step in slices, or else whole rounds with direct hand-overs.
    pub slices: Option<u8>,
    pub tasks: Vec<Task>,
}

#[derive(Arbitrary, Clone, Debug)]
pub struct Task {
    pub priority: u8,
    pub body: Vec<Op>,
}

/// Times are in milliseconds, and other numbers pick a task, a channel, a lock or a source. A body
/// ends at the first call that is interrupted.
#[derive(Arbitrary, Clone, Debug)]
pub enum Op {
    Yield,
    Sleep(u8),
    Wait(u8),
    Trigger(u8),
    Spawn(Task),
    Join(u8),
    Cancel(u8),
    Panic,
    Send(u8),
    Receive(u8),
    Close(u8),
    Lock(u8, Vec<Op>),
    Timeout(u8, Vec<Op>),
    /// Always with a timeout inside, so that every program can be shut down.
    Shield(u8, Vec<Op>),
    /// Goes on after the body, however it ends.
    Ignore(Vec<Op>),
    Scope {
        children: Vec<Task>,
        body: Vec<Op>,
        then_cancel: bool,
    },
}

//! What the fuzzer makes up.

use std::rc::Rc;

use arbitrary::Arbitrary;

pub const CHANNELS: usize = 3;
pub const LOCKS: usize = 2;
pub const SOURCES: usize = 3;
pub const EVENTS: usize = 2;

#[derive(Debug)]
pub struct Program {
    pub capacities: [u8; CHANNELS],
    /// The budget of each step in slices, or else whole rounds with direct hand-overs.
    pub slices: Option<u8>,
    /// Whether a listener tells the model of every turn, which turns direct hand-overs off.
    pub listens: bool,
    pub pool: PoolSettings,
    pub tasks: Vec<Task>,
}

#[derive(Arbitrary, Debug)]
pub struct PoolSettings {
    pub capacity: u8,
    pub preallocated: u8,
    pub max_waiting: Option<u8>,
    pub idle_timeout: Option<u8>,
}

/// A task, or a job of the pool.
#[derive(Debug)]
pub struct Task {
    pub priority: u8,
    pub body: Body,
}

/// It ends at the first call that is interrupted.
#[derive(Clone, Debug)]
pub struct Body(pub Rc<[Op]>);

/// Times are in milliseconds. Other numbers pick a task, a job, a channel, a lock, a source or an
/// event, unless they are named.
#[derive(Debug)]
pub enum Op {
    Yield,
    /// Yields so many times, since only a task that stays ready can starve another.
    Spin(u8),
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
    Select(Vec<Choice>),
    Lock(u8, Body),
    Timeout(u8, Body),
    /// Always with a timeout inside, so that every program can be shut down.
    Shield(u8, Body),
    /// Goes on after the body, however it ends.
    Ignore(Body),
    Scope {
        children: Vec<Task>,
        body: Body,
        then_cancel: bool,
    },
    Submit {
        job: Task,
        admission: Admission,
        detach: bool,
    },
    JoinJob(u8),
    CancelJob(u8),
    Pool(PoolOp),
    /// Parks, after leaving a waker with an event or without one.
    Park(Option<u8>),
    /// Leaves a waker with an event, and goes on.
    LeaveWaker(u8),
    BlockOn(Future),
    Notify(u8, Notice),
}

/// One case of a select.
#[derive(Clone, Copy, Debug)]
pub enum Choice {
    Send(u8),
    Receive(u8),
    Join(u8),
    Job(u8),
    Timeout(u8),
    Otherwise,
}

/// How long a submitter waits for room.
#[derive(Clone, Copy, Debug)]
pub enum Admission {
    Wait,
    WaitFor(u8),
    Try,
}

#[derive(Clone, Copy, Debug)]
pub enum PoolOp {
    Wait,
    CancelAll,
    SetCapacity(u8),
    Close,
    Shutdown(u8),
    Reopen,
}

/// It is ready once its event has been raised since the call began.
#[derive(Debug)]
pub struct Future {
    pub event: u8,
    /// How many of its polls use their own waker.
    pub self_wakes: u8,
    /// Runs inside the first poll, after the waker has been left with the event.
    pub body: Option<Body>,
}

/// What happens to the wakers that were left with an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    /// The event is raised, and they are used up.
    Raise,
    /// They are used and kept, though nothing has happened.
    WakeByRef,
    Drop,
}

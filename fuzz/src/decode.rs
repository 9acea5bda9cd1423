//! From bytes to a program.
//!
//! A derived decoder takes four bytes for each variant, ends each list at every other byte, and
//! draws evenly from all operations. Its tasks are few and short, and seldom meet.

use arbitrary::{Arbitrary, Result, Unstructured};

use crate::program::{Admission, Body, Choice, Future, Notice, Op, PoolOp, Program, Task};

type Read = fn(&mut Decoder<'_, '_>) -> Op;

// A program draws from some of these groups, so that its tasks use the same things. An entry that is
// repeated is drawn more often.
const GROUPS: [&[Read]; 8] = [TASKS, TIME, REGIONS, SOURCES, LOCKS, CHANNELS, POOL, WAKERS];

const TASKS: &[Read] = &[
    |input| Op::Spin(input.byte()),
    |input| Op::Spawn(input.task()),
    |input| Op::Join(input.byte()),
    |input| Op::Cancel(input.byte()),
    |_| Op::Panic,
];
const TIME: &[Read] =
    &[|input| Op::Sleep(input.byte()), |input| Op::Timeout(input.byte(), input.body())];
const REGIONS: &[Read] = &[
    |input| Op::Shield(input.byte(), input.body()),
    |input| Op::Ignore(input.body()),
    |input| Op::Scope {
        children: input.list(2, Decoder::task),
        body: input.body(),
        then_cancel: input.flag(),
    },
];
const SOURCES: &[Read] = &[|input| Op::Wait(input.byte()), |input| Op::Trigger(input.byte())];
const LOCKS: &[Read] = &[|input| Op::Lock(input.byte(), input.body())];
const CHANNELS: &[Read] = &[
    |input| Op::Send(input.byte()),
    |input| Op::Send(input.byte()),
    |input| Op::Receive(input.byte()),
    |input| Op::Receive(input.byte()),
    |input| Op::Close(input.byte()),
    |input| input.select(),
    |input| input.select(),
];
const POOL: &[Read] = &[
    |input| input.submit(),
    |input| input.submit(),
    |input| Op::JoinJob(input.byte()),
    |input| Op::CancelJob(input.byte()),
    |input| Op::Pool(input.pool_op()),
];
const WAKERS: &[Read] = &[
    |input| Op::Park(input.option(Decoder::byte)),
    |input| Op::LeaveWaker(input.byte()),
    |input| {
        let (event, self_wakes) = (input.byte(), input.byte());
        Op::BlockOn(Future { event, self_wakes, body: input.option(Decoder::body) })
    },
    |input| Op::Notify(input.byte(), Notice::Raise),
    |input| Op::Notify(input.byte(), if input.flag() { Notice::WakeByRef } else { Notice::Drop }),
];

impl<'a> Arbitrary<'a> for Program {
    fn arbitrary(bytes: &mut Unstructured<'a>) -> Result<Self> {
        let (chosen, capacities, slices, listens, pool): (u8, _, _, _, _) = bytes.arbitrary()?;
        let mut ops: Vec<Read> = vec![|_| Op::Yield];
        let groups = GROUPS.iter().enumerate().filter(|(bit, _)| chosen >> bit & 1 == 1);
        ops.extend(groups.flat_map(|(_, group)| *group));
        let tasks = Decoder { bytes, ops }.list(16, Decoder::task);
        Ok(Self { capacities, slices, listens, pool, tasks })
    }
}

struct Decoder<'a, 'b> {
    bytes: &'b mut Unstructured<'a>,
    ops: Vec<Read>,
}

impl Decoder<'_, '_> {
    /// Zero once the input has run out, which ends every list.
    fn byte(&mut self) -> u8 {
        self.bytes.bytes(1).map_or(0, |bytes| bytes[0])
    }

    fn flag(&mut self) -> bool {
        self.byte() % 2 == 1
    }

    fn option<T>(&mut self, read: fn(&mut Self) -> T) -> Option<T> {
        self.flag().then(|| read(self))
    }

    /// It ends at one byte in `odds`.
    fn list<T>(&mut self, odds: u8, read: fn(&mut Self) -> T) -> Vec<T> {
        std::iter::from_fn(|| (!self.byte().is_multiple_of(odds)).then(|| read(self))).collect()
    }

    fn task(&mut self) -> Task {
        Task { priority: self.byte(), body: self.body() }
    }

    fn body(&mut self) -> Body {
        Body(self.list(4, Self::op).into())
    }

    fn op(&mut self) -> Op {
        let index = usize::from(self.byte()) % self.ops.len();
        self.ops[index](self)
    }

    fn select(&mut self) -> Op {
        Op::Select(self.list(4, |input| match (input.byte() % 10, input.byte()) {
            (0..3, pick) => Choice::Receive(pick),
            (3..6, pick) => Choice::Send(pick),
            (6, pick) => Choice::Join(pick),
            (7, pick) => Choice::Job(pick),
            (8, time) => Choice::Timeout(time),
            _ => Choice::Otherwise,
        }))
    }

    fn submit(&mut self) -> Op {
        let admission = match (self.byte() % 4, self.byte()) {
            (0, _) => Admission::Try,
            (1, time) => Admission::WaitFor(time),
            _ => Admission::Wait,
        };
        Op::Submit { admission, detach: self.flag(), job: self.task() }
    }

    fn pool_op(&mut self) -> PoolOp {
        match (self.byte() % 6, self.byte()) {
            (0, _) => PoolOp::Wait,
            (1, _) => PoolOp::CancelAll,
            (2, capacity) => PoolOp::SetCapacity(capacity),
            (3, _) => PoolOp::Close,
            (4, grace) => PoolOp::Shutdown(grace),
            _ => PoolOp::Reopen,
        }
    }
}

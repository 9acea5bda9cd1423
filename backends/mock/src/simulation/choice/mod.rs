//! The choices that make one run differ from another.
//!
//! A choice is a number, and zero is always the default: no switch, no fault, the least latency. So
//! a run is described by its few choices that are not zero, and shrinking removes those.

mod rng;

use std::collections::BTreeMap;

pub(crate) use rng::SeededRng;

/// What a choice decides. The numbers are part of the replay format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Schedule = 0,
    Tie = 1,
    Test = 2,
    Latency = 3,
    ShortIo = 4,
    Loss = 5,
    Duplication = 6,
    Stall = 7,
    Reset = 8,
    Partition = 9,
    Crash = 10,
}

impl Kind {
    pub(crate) const ALL: [Self; 11] = [
        Self::Schedule,
        Self::Tie,
        Self::Test,
        Self::Latency,
        Self::ShortIo,
        Self::Loss,
        Self::Duplication,
        Self::Stall,
        Self::Reset,
        Self::Partition,
        Self::Crash,
    ];

    pub(crate) fn is_fault(self) -> bool {
        self >= Self::Latency
    }
}

/// The task that makes a choice, identified in a way that does not depend on the schedule. The test
/// itself is all zeros.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Actor {
    /// Which start of a host it belongs to, counting from 1.
    pub(crate) boot: u32,
    pub(crate) task: u32,
}

/// Names a choice: an actor's `nth` of one kind. Unlike a position in the run, this keeps its meaning
/// when an unrelated choice is removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    pub(crate) actor: Actor,
    pub(crate) kind: Kind,
    pub(crate) nth: u32,
}

/// A choice as it was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Choice {
    pub(crate) key: Key,
    pub(crate) value: u64,
    /// The largest value that it could have had.
    pub(crate) most: u64,
}

/// The choices of a run that are not zero.
pub(crate) type Script = BTreeMap<Key, u64>;

pub(crate) fn script_of(choices: &[Choice]) -> Script {
    choices.iter().filter(|made| made.value > 0).map(|made| (made.key, made.value)).collect()
}

/// Where a run's choices come from.
#[derive(Clone)]
pub(crate) enum ChoiceSource {
    Seed(SeededRng),
    Script(Script),
}

/// Makes a run's choices, and remembers them if asked to.
pub(crate) struct Chooser {
    pub(crate) source: ChoiceSource,
    pub(crate) made: Option<Vec<Choice>>,
}

impl Chooser {
    /// A number from zero to `most`: the script's, or else the result of `generate`.
    #[inline]
    pub(crate) fn draw(
        &mut self,
        key: Key,
        most: u64,
        generate: impl FnOnce(&mut SeededRng) -> u64,
    ) -> u64 {
        if most == 0 {
            return 0;
        }
        let value = match &mut self.source {
            ChoiceSource::Seed(rng) => generate(rng),
            ChoiceSource::Script(script) => script.get(&key).map_or(0, |value| most.min(*value)),
        };
        if let Some(made) = &mut self.made {
            made.push(Choice { key, value, most });
        }
        value
    }
}

//! The choices that make one run differ from another.
//!
//! A choice is a number, and zero is always the default: no switch, no fault, the least latency. So
//! a run is described by its few choices that are not zero, and shrinking removes those.

mod rng;

use std::collections::BTreeMap;

pub(crate) use rng::SeededRng;

macro_rules! kinds {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// What a choice decides. The order is part of the replay format.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) enum Kind {
            $($(#[$doc])* $name,)*
        }

        impl Kind {
            pub(crate) const ALL: &[Self] = &[$(Self::$name,)*];
        }
    };
}

kinds! {
    Schedule,
    Tie,
    Test,
    Latency,
    ShortIo,
    Loss,
    Duplication,
    Stall,
    Reset,
    Partition,
    Crash,
    PowerCut,
    Pause,
    /// What outlasts a power cut although it was not synced.
    Survival,
    DiskLatency,
    IoError,
    FullDisk,
    FailedSync,
    ClockSkew,
    ClockDrift,
    ClockStep,
    /// The order in which a directory is listed.
    Listing,
    /// The seed of a process's random bytes.
    Salt,
    /// Only a string of version 1 has it: see [`VERSION_1_RULES`].
    Version1,
}

impl Kind {
    pub(crate) fn is_fault(self) -> bool {
        (Self::Latency..=Self::ClockStep).contains(&self)
    }
}

/// The task that makes a choice, identified in a way that does not depend on the schedule. The test
/// itself is all zeros.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Actor {
    /// Its host, counting from 1, and which start of that it belongs to, also from 1.
    pub(crate) host: u32,
    pub(crate) boot: u32,
    /// Which of that process's threads, counting from 0.
    pub(crate) thread: u32,
    pub(crate) task: u32,
}

impl Actor {
    pub(crate) const TEST: Self = Self { host: 0, boot: 0, thread: 0, task: 0 };

    /// Makes the choices that belong to a host, whichever task first needs them.
    pub(crate) fn of_host(host: usize) -> Self {
        Self { host: host as u32 + 1, ..Self::TEST }
    }
}

/// Names a choice: an actor's `nth` of one kind. Unlike a position in the run, this keeps its meaning
/// when an unrelated choice is removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    pub(crate) actor: Actor,
    pub(crate) kind: Kind,
    pub(crate) nth: u32,
}

/// In a script, this gives its choices the meaning that they had in version 1 of the replay format:
/// tasks run in order of arrival whatever their priorities, a crash resets every connection, a name has
/// no IPv6 address, and an actor has no host but counts the starts of all.
pub(crate) const VERSION_1_RULES: Key = Key { actor: Actor::TEST, kind: Kind::Version1, nth: 0 };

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
    /// The generator, unless a script makes the choices.
    #[inline]
    pub(crate) fn rng(&mut self) -> Option<&mut SeededRng> {
        match &mut self.source {
            ChoiceSource::Seed(rng) => Some(rng),
            ChoiceSource::Script(_) => None,
        }
    }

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

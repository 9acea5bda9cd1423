//! Replay strings. `docs/architecture.md` describes the format.

use std::fmt;
use std::hash::Hasher;
use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use fnv::FnvHasher;

use crate::simulation::choice::{Actor, Key, Kind, Script, VERSION_1_RULES};
use crate::simulation::trace::Trace;

const PREFIX: &str = "cokern";
/// Goes up whenever the same choices would give another run.
const VERSION: u32 = 2;
const MOST_HASHES: usize = 256;

/// The choices of one run, and a fingerprint of its steps. It displays as, and is parsed from, a
/// replay string such as `cokern2-…`.
///
/// A string of version 1 is migrated as it is parsed. It keeps its choices, but not its fingerprint.
#[derive(Clone, PartialEq, Eq)]
pub struct Replay {
    /// Which simulation of a program made it.
    pub(super) simulation_id: u32,
    pub(super) script: Script,
    steps: u32,
    /// One byte of the trace's running hash after each chunk of steps, to find where a replay
    /// diverges.
    hashes: Vec<u8>,
}

/// Why a string is not a [`Replay`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReplayError {
    /// It is longer than [`Replay::MAX_LENGTH`].
    TooLong,
    /// It has this version, which this simulator does not know.
    Version(u32),
    /// It is not a replay string, or has been cut or changed.
    Malformed,
}

pub(super) fn hash(bytes: &[u8]) -> u32 {
    let mut hasher = FnvHasher::default();
    hasher.write(bytes);
    fold(&hasher)
}

/// Reduces the hash to 32 bits. It multiplies first, because FNV mixes its last bytes poorly.
fn fold(hasher: &FnvHasher) -> u32 {
    (hasher.finish().wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) as u32
}

/// The number of steps that one of a replay's `hashes` covers.
fn chunk_length(steps: u32) -> usize {
    (steps as usize).div_ceil(MOST_HASHES).max(1)
}

fn hashes(trace: &Trace, steps: u32) -> impl Iterator<Item = u8> {
    let mut hasher = FnvHasher::default();
    trace.steps[..trace.steps.len().min(steps as usize)].chunks(chunk_length(steps)).map(
        move |steps| {
            steps.iter().for_each(|step| step.hash_into(&mut hasher));
            (fold(&hasher) >> 24) as u8
        },
    )
}

impl Replay {
    /// The most bytes that a replay string may have.
    pub const MAX_LENGTH: usize = 16 << 20;

    /// `None` if its string would be too long.
    pub(super) fn new(simulation_id: u32, script: Script, trace: &Trace) -> Option<Self> {
        // Hash only the steps before the panic, so that a fix which just removes it still replays.
        let panic = trace.steps.iter().position(|step| step.operation == "panic");
        let steps = u32::try_from(panic.unwrap_or(trace.steps.len())).ok()?;
        let replay = Self { simulation_id, script, steps, hashes: hashes(trace, steps).collect() };
        (replay.to_string().len() <= Self::MAX_LENGTH).then_some(replay)
    }

    /// The indices of the first chunk of steps in which `trace` differs from the recorded run.
    pub(super) fn divergence(&self, trace: &Trace) -> Option<std::ops::Range<usize>> {
        let mut taken = hashes(trace, self.steps);
        let start = self.hashes.iter().position(|hash| taken.next() != Some(*hash))?
            * chunk_length(self.steps);
        Some(start..(start + chunk_length(self.steps)).min(self.steps as usize))
    }

    fn decode(version: u32, text: &str) -> Option<Self> {
        let bytes = BASE64.decode(text).ok()?;
        let (body, sum) = bytes.split_last_chunk()?;
        // A fuzzer would never get past the checksum.
        let intact = cfg!(fuzzing) || checksum(version, body) == *sum;
        let (simulation_id, mut rest) = body.split_first_chunk().filter(|_| intact)?;
        let mut number = || leb128::read::unsigned(&mut rest).ok();
        let small = |number: Option<u64>| u32::try_from(number?).ok();
        let kinds = if version == 1 { &Kind::ALL[..=Kind::Crash as usize] } else { Kind::ALL };
        let (steps, mut script) = (small(number())?, Script::new());
        for _ in 0..number()? {
            let actor = match version {
                1 => Actor { boot: small(number())?, task: small(number())?, ..Actor::TEST },
                _ => Actor {
                    host: small(number())?,
                    boot: small(number())?,
                    thread: small(number())?,
                    task: small(number())?,
                },
            };
            let kind = *kinds.get(small(number())? as usize)?;
            script.insert(Key { actor, kind, nth: small(number())? }, number()?);
        }
        let replay = Self {
            simulation_id: u32::from_le_bytes(*simulation_id),
            script,
            steps,
            hashes: rest.into(),
        };
        let is_whole = rest.len() == (steps as usize).div_ceil(chunk_length(steps));
        is_whole.then(|| if version == 1 { replay.migrated() } else { replay })
    }

    /// Steps are recorded in another way than in version 1, so its hashes can match no run.
    fn migrated(mut self) -> Self {
        self.script.insert(VERSION_1_RULES, 1);
        Self { steps: 0, hashes: Vec::new(), ..self }
    }
}

/// It differs by version, so that a changed version is noticed.
fn checksum(version: u32, body: &[u8]) -> [u8; 4] {
    hash(body).wrapping_add(version - 1).to_le_bytes()
}

impl fmt::Display for Replay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let choices = self.script.iter().flat_map(|(Key { actor, kind, nth }, value)| {
            let Actor { host, boot, thread, task } = *actor;
            [host, boot, thread, task, *kind as u32, *nth]
                .map(u64::from)
                .into_iter()
                .chain([*value])
        });
        let mut bytes = Vec::from(self.simulation_id.to_le_bytes());
        for number in [self.steps.into(), self.script.len() as u64].into_iter().chain(choices) {
            leb128::write::unsigned(&mut bytes, number).map_err(|_| fmt::Error)?;
        }
        bytes.extend(&self.hashes);
        bytes.extend(checksum(VERSION, &bytes));
        write!(f, "{PREFIX}{VERSION}-{}", BASE64.encode(bytes))
    }
}

impl fmt::Debug for Replay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Replay {
    type Err = ReplayError;

    fn from_str(text: &str) -> Result<Self, ReplayError> {
        if text.len() > Self::MAX_LENGTH {
            return Err(ReplayError::TooLong);
        }
        let parts = text.trim().strip_prefix(PREFIX).and_then(|rest| rest.split_once('-'));
        match parts.map(|(version, body)| (version.parse(), body)) {
            Some((Ok(version @ 1..=VERSION), body)) => {
                Self::decode(version, body).ok_or(ReplayError::Malformed)
            }
            Some((Ok(version), _)) => Err(ReplayError::Version(version)),
            _ => Err(ReplayError::Malformed),
        }
    }
}

impl fmt::Display for ReplayError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooLong => {
                write!(f, "the replay string is longer than {} bytes", Replay::MAX_LENGTH)
            }
            Self::Version(version) => write!(
                f,
                "the replay string has version {version}, and this simulator reads 1 to {VERSION}; \
                 upgrade it, or search again for a new string"
            ),
            Self::Malformed => write!(
                f,
                "the replay string is malformed: it starts with `{PREFIX}`, a version and `-`, \
                 and must be copied whole and unchanged"
            ),
        }
    }
}

impl std::error::Error for ReplayError {}

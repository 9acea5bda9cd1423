//! The value of `COKERN_REPLAY`: a replay string, or `@` and a file that holds one.

use std::fs::{self, File};
use std::io::{ErrorKind, Read, Write};
use std::{env, io};

use super::replay::{self, Replay};

/// A longer string would bury the report.
const LONGEST_SHOWN: usize = 1_000;

/// The value that stands for `replay`. A long one is saved to a temporary file.
pub(super) fn to_value(replay: &Replay) -> Result<String, String> {
    let text = replay.to_string();
    if text.len() <= LONGEST_SHOWN {
        return Ok(text);
    }
    // Named by its contents, so that the same failure leaves one file however often it is found.
    let path = env::temp_dir().join(format!("cokern-{:08x}.replay", replay::hash(text.as_bytes())));
    let saved = match File::create_new(&path) {
        Err(error)
            if error.kind() == ErrorKind::AlreadyExists
                && fs::read(&path).is_ok_and(|old| old == text.as_bytes()) =>
        {
            Ok(())
        }
        file => file.and_then(|mut file| file.write_all(text.as_bytes())),
    };
    saved.map_err(|error| {
        format!("it is too long to show, and cannot be saved as {path:?}: {error}")
    })?;
    Ok(format!("@{}", path.display()))
}

pub(super) fn from_value(value: &str) -> Result<Replay, String> {
    let Some(path) = value.strip_prefix('@') else {
        return value.parse().map_err(|why| format!("{why}"));
    };
    let text = File::open(path)
        .and_then(|file| io::read_to_string(file.take(Replay::MAX_LENGTH as u64 + 1)));
    text.map_err(|error| format!("cannot read {path:?}: {error}"))?
        .parse()
        .map_err(|why| format!("{why}"))
}

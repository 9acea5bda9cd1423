//! What a node must not forget, in a file that only grows: a checksum, a length and a record each time.

use std::io::Write;
use std::path::Path;

use cokern::{Cx, Error, Result};
use cokern_os::fs::{self, File};
use serde::{Deserialize, Serialize};

use crate::message::Entry;

#[derive(Serialize, Deserialize)]
enum Record {
    Term {
        term: u64,
        vote: Option<usize>,
    },
    /// Cuts the log to `length`, and adds `entries`.
    Entries {
        length: usize,
        entries: Vec<Entry>,
    },
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) term: u64,
    pub(crate) vote: Option<usize>,
    pub(crate) log: Vec<Entry>,
}

impl State {
    fn apply(&mut self, record: Record) {
        match record {
            Record::Term { term, vote } => (self.term, self.vote) = (term, vote),
            Record::Entries { length, entries } => drop(self.log.splice(length.., entries)),
        }
    }
}

fn encode(record: &Record) -> Vec<u8> {
    let body = postcard::to_allocvec(record).expect("it has no map");
    let framed = [&(body.len() as u32).to_le_bytes(), &body[..]].concat();
    [&crc32fast::hash(&framed).to_le_bytes(), &framed[..]].concat()
}

/// Takes the first record off `bytes`, unless a power cut has torn it.
fn decode(bytes: &mut &[u8]) -> Option<Record> {
    let (sum, rest) = bytes.split_first_chunk()?;
    let length = u32::from_le_bytes(*rest.first_chunk()?) as usize;
    let (framed, rest) = rest.split_at_checked(length.checked_add(4)?)?;
    *bytes = rest;
    (crc32fast::hash(framed).to_le_bytes() == *sum)
        .then(|| postcard::from_bytes(&framed[4..]).ok())?
}

/// Each change is on the disk when its call returns. After an error, open it anew.
pub(crate) struct Storage {
    pub(crate) state: State,
    file: File,
}

impl Storage {
    pub(crate) fn open(cx: &Cx, directory: &Path) -> Result<Self> {
        let directory = &std::path::absolute(directory)?;
        let (path, new_path, mut state) =
            (directory.join("log"), directory.join("log.new"), State::default());
        let bytes = fs::read(cx, &path)
            .or_else(|error| if error == Error::NotFound { Ok(vec![]) } else { Err(error) })?;
        let mut rest = &bytes[..];
        std::iter::from_fn(|| decode(&mut rest)).for_each(|record| state.apply(record));

        // What was read may not be on the disk, and after a failed sync no later one would put it there.
        // So all is written again, which also drops a torn tail.
        fs::create_dir_all(cx, directory)?;
        let mut file = File::create(cx, &new_path)?;
        file.write_all(&encode(&Record::Term { term: state.term, vote: state.vote }))?;
        file.write_all(&encode(&Record::Entries { length: 0, entries: state.log.clone() }))?;
        file.sync_all()?;
        fs::rename(cx, new_path, path)?;
        directory.ancestors().try_for_each(|directory| File::open(cx, directory)?.sync_all())?;
        Ok(Self { state, file })
    }

    pub(crate) fn set_term(&mut self, term: u64, vote: Option<usize>) -> Result<()> {
        self.save(Record::Term { term, vote })
    }

    pub(crate) fn replace_from(&mut self, length: usize, entries: Vec<Entry>) -> Result<()> {
        self.save(Record::Entries { length, entries })
    }

    fn save(&mut self, record: Record) -> Result<()> {
        self.file.write_all(&encode(&record))?;
        self.file.sync_data().map(|()| self.state.apply(record))
    }
}

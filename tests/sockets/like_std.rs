//! Seeded random scripts, run once through `std` and once through cokern, give the same results.

use std::fs::{self, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::net::Shutdown;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use cokern::{Cx, Error};
use cokern_os::fs::File;
use cokern_os::unix::UnixStream;
use fastrand::Rng;

use crate::harness::{Scratch, bytes};

suite! {
    linux files_behave_alike,
    linux unix_streams_behave_alike,
}

/// A call's count and the bytes that it read, or its error.
type Outcome = Result<(u64, Vec<u8>), Error>;

fn outcome<E: Into<Error>>(
    length: usize,
    call: impl FnOnce(&mut [u8]) -> Result<usize, E>,
) -> Outcome {
    let mut room = bytes(length, 0..length);
    call(&mut room).map(|count| (count as u64, room)).map_err(Into::into)
}

/// The calls that both kinds of file have, under the same names.
macro_rules! file_call {
    ($file:expr, $dice:expr) => {{
        let (mut file, dice) = (&$file, &mut $dice);
        let (length, offset) =
            (if dice.u8(..8) == 0 { 0 } else { dice.usize(..6_000) }, dice.u64(..9_000));
        let whole = |done: io::Result<()>| done.map(|()| length);
        match dice.u8(..10) {
            0 => outcome(length, |room| file.read(room)),
            1 => outcome(length, |room| whole(file.read_exact(room))),
            2 => outcome(length, |data| file.write(data)),
            3 => outcome(length, |data| whole(file.write_all(data))),
            4 => outcome(length, |room| file.read_at(room, offset)),
            5 => outcome(length, |data| file.write_at(data, offset)),
            6 => outcome(0, |_| {
                file.seek(SeekFrom::Current(offset as i64 - 4_500)).map(|at| at as usize)
            }),
            7 => outcome(0, |_| file.seek(SeekFrom::End(-(offset as i64))).map(|at| at as usize)),
            8 => outcome(0, |_| file.set_len(offset).map(|()| 0)),
            _ => outcome(0, |_| whole(write!(file, "{offset}:{length}"))),
        }
    }};
}

fn files_behave_alike(cx: &Cx) {
    for seed in 0..40 {
        let (mut dice, mut options) = (Rng::with_seed(seed), OpenOptions::new());
        options.read(dice.u8(..5) > 0).write(dice.u8(..5) > 0).append(dice.u8(..4) == 0);
        let paths = [(); 2].map(|()| Scratch::new());
        paths.iter().for_each(|path| fs::write(&path.0, bytes(1, 0..5_000)).unwrap());
        let (theirs, ours) =
            match (options.open(&paths[0].0), File::open_with(cx, &paths[1].0, &options)) {
                (Ok(theirs), Ok(ours)) => (theirs, ours),
                (theirs, ours) => {
                    assert_eq!(theirs.err().map(Error::from), ours.err(), "seed {seed}");
                    continue;
                }
            };
        let mut same_dice = dice.clone();
        for step in 0..40 {
            assert_eq!(
                file_call!(theirs, dice),
                file_call!(ours, same_dice),
                "seed {seed}, step {step}"
            );
        }
        assert!(fs::read(&paths[0].0).unwrap() == fs::read(&paths[1].0).unwrap(), "seed {seed}");
    }
}

macro_rules! stream_call {
    ($ends:expr, $dice:expr) => {{
        let (index, length) = ($dice.usize(..2), $dice.usize(1..50));
        match ($dice.u8(..40), &mut $ends[index]) {
            (_, None) => Err(Error::Closed),
            (0, end) => outcome(0, |_| Ok::<_, Error>(end.take().map_or(0, |_| 0))),
            (1, Some(end)) => outcome(0, |_| end.shutdown(Shutdown::Read).map(|()| 0)),
            (2, Some(end)) => outcome(0, |_| end.shutdown(Shutdown::Write).map(|()| 0)),
            (3..22, Some(end)) => outcome(length, |data| Write::write(end, data)),
            (_, Some(end)) => outcome(length, |room| Read::read(end, room)),
        }
    }};
}

fn unix_streams_behave_alike(cx: &Cx) {
    for seed in 0..60 {
        let mut theirs = <[_; 2]>::from(std::os::unix::net::UnixStream::pair().unwrap()).map(Some);
        let mut ours = <[_; 2]>::from(UnixStream::pair(cx).unwrap()).map(Some);
        theirs.iter().flatten().for_each(|end| end.set_nonblocking(true).unwrap());
        ours.iter()
            .flatten()
            .for_each(|end| end.set_read_timeout(Some(Duration::from_micros(100))).unwrap());
        let (mut dice, mut same_dice) = (Rng::with_seed(seed), Rng::with_seed(seed));
        for step in 0..40 {
            let waits = |error| if error == Error::TimedOut { Error::WouldBlock } else { error };
            let got = stream_call!(ours, same_dice).map_err(waits);
            assert_eq!(stream_call!(theirs, dice), got, "seed {seed}, step {step}");
        }
    }
}

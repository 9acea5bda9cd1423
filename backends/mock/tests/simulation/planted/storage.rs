//! Bugs that need a power cut.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use cokern::{Cx, Error, Result};
use cokern_mock::{Faults, Sim};
use cokern_os::fs::{self, File};

use crate::support::ms;

const LAST: u8 = 8;

/// The highest number that the store has promised to keep.
type Promise = Cell<u8>;

/// Runs `store`, which recovers its number and counts on from there, until it has got to the end. Then
/// the power may fail once more.
fn count(sim: &Sim, store: impl Fn(&Cx, &Promise) -> Result<()> + 'static) {
    sim.set_faults(Faults::all());
    let promise = Rc::new(Promise::new(0));
    sim.server(
        "store",
        move |cx| {
            while store(cx, &promise).is_err() && cx.sleep(ms(500)).is_ok() {}
        },
    );
    sim.sleep(Duration::MAX);
    if sim.chance(0.2) {
        sim.power_cut("store");
        sim.restart("store");
        sim.sleep(Duration::MAX);
    }
}

/// The numbers that are left to store. The last one is stored again, since it may not have been synced.
#[track_caller]
fn recover(found: Option<u8>, promise: &Promise) -> std::ops::RangeInclusive<u8> {
    assert!(found.unwrap_or(0) >= promise.get(), "an acknowledged write is lost");
    found.unwrap_or(0).max(1)..=LAST
}

fn open_file(cx: &Cx) -> Result<File> {
    let file = File::options().write(true).create(true).open(cx, "/state")?;
    File::open(cx, "/")?.sync_all().map(|()| file)
}

/// A write is acknowledged, and then synced.
pub(super) fn acknowledged_before_sync(sim: &Sim, fixed: bool) {
    count(sim, move |cx, promise| {
        let file = open_file(cx)?;
        for number in recover(fs::read(cx, "/state")?.pop(), promise) {
            file.write_at(&[number], 0)?;
            promise.update(|before| if fixed { before } else { number });
            file.sync_data().map(|()| promise.set(number))?;
        }
        Ok(())
    });
}

/// A sync that has failed is tried again, without the write.
pub(super) fn retried_failed_sync(sim: &Sim, fixed: bool) {
    count(sim, move |cx, promise| {
        let file = open_file(cx)?;
        for number in recover(fs::read(cx, "/state")?.pop(), promise) {
            file.write_at(&[number], 0)?;
            file.sync_data().or_else(|error| if fixed { Err(error) } else { file.sync_data() })?;
            promise.set(number);
        }
        Ok(())
    });
}

/// Stores each number by putting a new file in place of the old one.
fn replace(sim: &Sim, syncs_file: bool, syncs_directory: bool) {
    count(sim, move |cx, promise| {
        let sync =
            |path, is_wanted| if is_wanted { File::open(cx, path)?.sync_all() } else { Ok(()) };
        let found = match fs::read(cx, "/state") {
            Err(Error::NotFound) => None,
            bytes => bytes?.pop(),
        };
        for number in recover(found, promise) {
            fs::write(cx, "/new", [number])?;
            sync("/new", syncs_file)?;
            fs::rename(cx, "/new", "/state")?;
            sync("/", syncs_directory).map(|()| promise.set(number))?;
        }
        Ok(())
    });
}

/// The new file is renamed before its contents are synced.
pub(super) fn rename_before_sync(sim: &Sim, fixed: bool) {
    replace(sim, fixed, true);
}

/// The directory is not synced after the rename.
pub(super) fn no_directory_sync(sim: &Sim, fixed: bool) {
    replace(sim, true, fixed);
}

/// Recovery trusts a log's last record because the file is long enough for it.
pub(super) fn torn_tail(sim: &Sim, fixed: bool) {
    const RECORD: usize = 700;
    count(sim, move |cx, promise| {
        let (file, log) = (open_file(cx)?, fs::read(cx, "/state")?);
        let is_whole =
            |record: &&[u8]| record[0] > 0 && record.iter().all(|byte| *byte == record[0]);
        let last = log.chunks_exact(RECORD).take_while(|record| !fixed || is_whole(record)).last();
        assert!(last.iter().all(is_whole), "a torn record is applied");
        for number in recover(last.map(|record| record[0]), promise) {
            let written =
                file.write_at(&[number; RECORD], (usize::from(number - 1) * RECORD) as u64)?;
            if written < RECORD { Err(Error::StorageFull) } else { file.sync_data() }?;
            promise.set(number);
        }
        Ok(())
    });
}

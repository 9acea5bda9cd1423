//! What only a simulated disk can do. Its ordinary outcomes are compared with Linux's in the workspace's
//! `tests/sockets`.

use std::io::Write;

use cokern::{Cx, Error, Instant, Result};
use cokern_mock::{Faults, Sim, Simulation};
use cokern_os::fs::{self, File};

use crate::support::{alone, few, ms, outcomes};

/// `ERROR_IO_DEVICE` or `EIO`.
const IO_ERROR: Error = Error::Os(if cfg!(windows) { 1117 } else { 5 });

fn sync(cx: &Cx, path: &str) -> Result<()> {
    File::open(cx, path)?.sync_all()
}

/// Every state in which a power cut leaves `paths`, when `/old` was "old" before the `work`.
fn after_a_cut<const N: usize>(
    paths: [&str; N],
    work: fn(&Cx) -> Result<()>,
) -> Vec<[Option<Vec<u8>>; N]> {
    outcomes(Simulation::new().runs(400), |sim| {
        sim.write_file("app", "/old", "old").unwrap();
        alone(sim, work);
        sim.power_cut("app");
        let states = paths.map(|path| sim.read_file("app", path).ok());
        sim.power_cut("app");
        assert_eq!(
            paths.map(|path| sim.read_file("app", path).ok()),
            states,
            "a second cut changes nothing"
        );
        states
    })
}

fn has(text: &str) -> Option<Vec<u8>> {
    Some(text.into())
}

#[test]
fn each_host_starts_with_an_empty_disk_of_its_own_that_a_crash_leaves_whole() {
    let path = std::env::temp_dir().join(format!("cokern-never-{}", std::process::id()));
    few().check(|sim| {
        let own = path.clone();
        alone(sim, move |cx| {
            assert_eq!(fs::read_dir(cx, "/")?.count(), 0);
            fs::create_dir_all(cx, own.parent().unwrap()).and(fs::write(cx, own, "unsynced"))
        });
        sim.crash("app");
        assert_eq!(sim.read_file("app", &path).unwrap(), b"unsynced");
        assert_eq!(sim.read_file("other", &path), Err(Error::NotFound));
    });
    assert!(!path.exists());
}

#[test]
fn a_new_file_is_safe_only_once_it_and_each_directory_above_it_are_synced() {
    fn create(cx: &Cx) -> Result<()> {
        fs::create_dir(cx, "/d").and(fs::write(cx, "/d/f", "new"))
    }
    let states = |work| after_a_cut(["/d/f"], work).concat();
    assert_eq!(states(create), [None, has(""), has("\0\0\0"), has("new")]);
    assert_eq!(
        states(|cx| create(cx).and(sync(cx, "/d/f")).and(sync(cx, "/d"))),
        [None, has("new")]
    );
    assert_eq!(
        states(|cx| create(cx).and(sync(cx, "/d/f")).and(sync(cx, "/"))),
        [None, has("new")]
    );
    assert_eq!(
        states(|cx| create(cx).and(["/d/f", "/d", "/"].into_iter().try_for_each(|it| sync(cx, it)))),
        [has("new")]
    );
}

#[test]
fn a_rename_is_atomic_and_may_overtake_the_contents() {
    fn replace(cx: &Cx, syncs: bool) -> Result<()> {
        fs::write(cx, "/tmp", "new")?;
        if syncs { sync(cx, "/tmp") } else { Ok(()) }.and(fs::rename(cx, "/tmp", "/old"))
    }
    let both = after_a_cut(["/old", "/tmp"], |cx| replace(cx, true));
    assert_eq!(both, [[has("new"), None], [has("old"), None], [has("old"), has("new")]]);
    assert_eq!(after_a_cut(["/old"], |cx| replace(cx, true).and(sync(cx, "/"))), [[has("new")]]);
    assert!(after_a_cut(["/old"], |cx| replace(cx, false)).contains(&[has("")]));
    assert_eq!(after_a_cut(["/old"], |cx| fs::remove_file(cx, "/old")), [[None], [has("old")]]);
}

#[test]
fn moved_directories_never_end_up_inside_themselves() {
    let states = after_a_cut(["/a/b/f", "/b/f"], |cx| {
        fs::create_dir_all(cx, "/a/b").and(fs::write(cx, "/a/b/f", ""))?;
        ["/", "/a", "/a/b"].into_iter().try_for_each(|directory| sync(cx, directory))?;
        fs::rename(cx, "/a/b", "/b").and(fs::rename(cx, "/a", "/b/a"))
    });
    assert_eq!(states, [[None, has("")], [has(""), None]]);
}

#[test]
fn each_sector_keeps_one_of_its_versions_and_what_was_synced_stays() {
    let states = after_a_cut(["/old"], |cx| {
        let file = File::options().write(true).open(cx, "/old")?;
        file.write_at(&[1; 1536], 0).and(file.sync_data())?;
        file.write_at(&[2; 1024], 512).and(file.write_at(&[3; 512], 1024)).map(drop)
    });
    let sector =
        |bytes: &[u8]| bytes.iter().all(|byte| *byte == bytes[0]).then_some(bytes[0]).unwrap();
    let states = states
        .concat()
        .into_iter()
        .map(|file| Vec::from_iter(file.unwrap().chunks(512).map(sector)));
    assert_eq!(
        Vec::from_iter(states),
        [[1, 1, 1], [1, 1, 2], [1, 1, 3], [1, 2, 1], [1, 2, 2], [1, 2, 3]]
    );

    let grown = after_a_cut(["/old"], |cx| {
        Ok(File::options().append(true).open(cx, "/old")?.write_all(&[1; 1200])?)
    });
    let lengths = grown
        .concat()
        .into_iter()
        .flatten()
        .inspect(|file| assert!(file.starts_with(b"old")))
        .map(|file| file.len());
    assert_eq!(std::collections::BTreeSet::from_iter(lengths), [3, 512, 1024, 1203].into());
}

#[test]
fn after_a_failed_sync_only_another_write_saves_the_bytes() {
    let states = |writes_again: bool| {
        outcomes(few(), |sim| {
            sim.write_file("app", "/f", "old").unwrap();
            let test = sim.clone();
            alone(sim, move |cx| {
                let file = File::options().write(true).open(cx, "/f")?;
                file.write_at(b"new", 0)?;
                test.set_faults(Faults::none().failed_syncs(1.0));
                assert_eq!(file.sync_all(), Err(IO_ERROR));
                test.set_faults(Faults::none());
                assert_eq!(fs::read(cx, "/f")?, b"new");
                if writes_again { file.write_at(b"new", 0) } else { Ok(0) }.and(file.sync_all())
            });
            sim.power_cut("app");
            sim.read_file("app", "/f").ok()
        })
    };
    assert_eq!((states(false), states(true)), (vec![has("new"), has("old")], vec![has("new")]));
}

#[test]
fn each_fault_shows_as_on_linux() {
    let write = |sim: &Sim| {
        let outcome = sim.join(sim.host("app", |cx| fs::write(cx, "/f", [1; 1000])));
        (
            format!("{outcome:?}"),
            sim.read_file("app", "/f").map_or(0, |file| file.len()),
            sim.now() > Instant::ZERO,
        )
    };
    let with = |faults| outcomes(few().faults(faults), write);
    assert_eq!(with(Faults::default()), [("Ok(())".into(), 1000, false)]);
    assert_eq!(with(Faults::none().disk_latency(1.0)), [("Ok(())".into(), 1000, true)]);
    assert_eq!(with(Faults::none().io_errors(1.0)), [(format!("Err({IO_ERROR:?})"), 0, false)]);
    let full = with(Faults::none().full_disks(0.5));
    assert!(
        [0, 500].iter().all(|length| full.contains(&("Err(StorageFull)".into(), *length, false))),
        "{full:?}"
    );
}

#[test]
fn a_disk_fills_up_and_gets_its_room_back() {
    few().runs(5).check(|sim| {
        sim.set_disk_size("app", 4096);
        alone(sim, |cx| {
            assert_eq!(fs::write(cx, "/a", [1; 5000]), Err(Error::StorageFull));
            let open = File::open(cx, "/a")?;
            assert_eq!((open.metadata()?.len(), fs::remove_file(cx, "/a")), (4096, Ok(())));
            assert_eq!(fs::write(cx, "/b", "x"), Err(Error::StorageFull));
            drop(open);
            File::create(cx, "/sparse")?.set_len(1 << 40)?;
            fs::create_dir(cx, "/d")
                .and(fs::write(cx, "/d/b", [1; 4096]))
                .and(sync(cx, "/d/b"))
                .and(sync(cx, "/d"))
        });
        sim.power_cut("app");
        let is_lost = sim.read_file("app", "/d/b").is_err();
        assert_eq!(sim.write_file("app", "/c", [1; 4096]).is_ok(), is_lost);
    });
}

#[test]
fn other_tasks_run_during_a_call_and_a_read_of_a_slow_disk_can_be_given_up() {
    Simulation::new().schedule(cokern_mock::Schedule::Exhaustive { reorderings: 0 }).check(|sim| {
        alone(sim, |cx| {
            let (file, other) = (File::create(cx, "/f")?, cx.spawn(|_| ())?);
            file.sync_all().map(|()| assert!(other.is_finished()))
        });
    });
    few().faults(Faults::none().disk_latency(1.0)).check(|sim| {
        let limit = ms(1) / 100;
        assert_eq!(
            alone(sim, move |cx| Ok(cx.timeout(limit, || fs::exists(cx, "/")))),
            Err(Error::TimedOut)
        );
        alone(sim, move |cx| cx.timeout(limit, || fs::create_dir(cx, "/d")));
    });
}

#[test]
fn a_directory_is_listed_in_any_order() {
    let firsts = outcomes(few(), |sim| {
        ["a", "b", "c"].iter().for_each(|name| sim.write_file("app", name, "").unwrap());
        alone(sim, |cx| Ok(fs::read_dir(cx, "/")?.next().unwrap()?.file_name()))
    });
    assert_eq!(firsts, ["a", "b", "c"]);
}

#[test]
fn what_would_reach_the_real_machine_is_refused() {
    few().runs(1).check(|sim| {
        alone(sim, |cx| {
            let program = std::env::current_exe().unwrap();
            let real = || std::fs::File::open(&program).unwrap();
            let refusals = [
                File::from_std(cx, real()).read_at(&mut [0], 0).map(drop),
                File::from_std(cx, real()).sync_all(),
                File::open_with(cx, &program, std::fs::File::options().read(true)).map(drop),
                #[cfg(unix)]
                cokern_os::wait_fd(cx, real(), cokern::poller::Interest::READABLE).map(drop),
                #[cfg(unix)]
                cokern_os::process::Command::new("true").status(cx).map(drop),
                #[cfg(unix)]
                <cokern_os::PipeReader as cokern_os::FdExt>::from_fd(cx, real()).map(drop),
            ];
            assert_eq!(refusals, refusals.map(|_| Err(Error::Unsupported)));
            Ok(())
        });
    });
}

#[test]
fn a_synced_file_that_is_moved_keeps_a_name() {
    fn synced(cx: &Cx) -> Result<()> {
        fs::create_dir(cx, "/d")
            .and(fs::write(cx, "/d/f", ""))
            .and(sync(cx, "/d"))
            .and(sync(cx, "/"))
    }
    let one_of_two = [[None, has("")], [has(""), None]];
    let out = |cx: &Cx| synced(cx).and(fs::rename(cx, "/d/f", "/f")).and(fs::remove_dir(cx, "/d"));
    assert_eq!(after_a_cut(["/d/f", "/f"], out), one_of_two);
    let into =
        |cx: &Cx| synced(cx).and(fs::create_dir(cx, "/n")).and(fs::rename(cx, "/d/f", "/n/f"));
    assert_eq!(after_a_cut(["/d/f", "/n/f"], into), one_of_two);
}

#[test]
#[cfg(unix)] // Only there can a file be opened for it.
fn a_synchronous_write_saves_only_its_own_sectors() {
    let states = after_a_cut(["/old"], |cx| {
        File::options().write(true).open(cx, "/old")?.write_at(b"new", 0)?;
        File::options()
            .write(true)
            .custom_flags(libc::O_DSYNC)
            .open(cx, "/old")?
            .write_at(b"!", 600)
            .map(drop)
    });
    let ends = states.concat().into_iter().flatten().map(|file| (file[0], file.len(), file[600]));
    assert_eq!(Vec::from_iter(ends), [(b'n', 601, b'!'), (b'o', 601, b'!')]);
}

#[test]
fn a_server_that_gives_up_on_its_disk_is_started_again_and_no_other_is() {
    few().faults(Faults::none().failed_syncs(0.5)).check(|sim| {
        sim.server("db", |cx| sync(cx, "/").and_then(|()| fs::write(cx, "/done", "")));
        sim.server("wrong", |cx| {
            File::create_new(cx, "/once").map(|_| Err::<(), _>(Error::Full)).unwrap()
        });
        sim.sleep(ms(60_000));
        assert!(sim.read_file("db", "/done").is_ok());
    });
}

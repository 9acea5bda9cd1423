//! Files, which io_uring reads and writes itself, and the other backends leave to helper threads.

use std::fs::{self, OpenOptions};
use std::io::{BufWriter, ErrorKind, Read, Seek, Write};
use std::time::Duration;

use cokern::{Cx, Error, Poller};
use cokern_os::fs::File;

use crate::harness::{ENDINGS, MOMENT, Scratch, bytes, end_by, run};

suite! {
    real a_file_is_written_synced_and_read_back,
    real tasks_that_share_a_position_overwrite_nothing,
    real a_reader_does_not_move_a_writers_position_back,
    unix without_a_position_a_waiting_read_holds_up_no_write,
    real a_read_of_a_pipe_can_be_given_up_and_loses_nothing,
    real two_readers_of_a_pipe_can_both_give_up,
    unix a_write_to_a_full_pipe_can_be_given_up_and_cuts_no_later_one,
    real a_directory_is_synced_after_a_rename,
    linux a_fifo_that_nobody_opens_can_be_given_up,
    real buffered_writers_are_flushed_however_their_task_ends,
    real a_timed_out_writer_stops_and_leaves_whole_lines,
    real one_large_write_leaves_room_for_the_flush,
    real a_buffered_writer_is_flushed_after_its_kernel_has_gone(poller),
    real a_change_that_is_given_up_never_lands_later,
    linux direct_reads_and_writes_move_the_position,
    linux at_the_limit_on_threads_a_call_works_or_says_so(poller),
}

fn create(cx: &Cx, path: &Scratch) -> File {
    File::open_with(cx, &path.0, OpenOptions::new().read(true).write(true).create_new(true))
        .unwrap()
}

#[cfg(unix)]
fn as_file(end: impl Into<std::os::fd::OwnedFd>) -> fs::File {
    end.into().into()
}

#[cfg(windows)]
fn as_file(end: impl Into<std::os::windows::io::OwnedHandle>) -> fs::File {
    end.into().into()
}

fn a_file_is_written_synced_and_read_back(cx: &Cx) {
    let (path, mut expected) = (Scratch::new(), bytes(0, 0..200_000));
    let mut file = create(cx, &path);
    file.write_all(&expected).unwrap();
    assert_eq!(file.write_at(b"patch", 70_000), Ok(5));
    expected[70_000..70_005].copy_from_slice(b"patch");
    file.sync_data().and(file.sync_all()).unwrap();
    assert_eq!(file.stream_position().unwrap(), 200_000);

    let (mut all, mut part) = (Vec::new(), [0; 5]);
    file.rewind().and_then(|()| file.read_to_end(&mut all)).unwrap();
    assert!(all == expected && fs::read(&path.0).unwrap() == expected);
    assert_eq!((file.read_at(&mut part, 70_000), &part), (Ok(5), b"patch"));
    assert_eq!(file.stream_position().unwrap(), 200_000);
    #[cfg(unix)]
    assert_eq!(file.read_at(&mut part, u64::MAX), Err(Error::InvalidInput));
    let refusal = fs::File::open(&path.0).unwrap().write(b"x").map_err(Error::from);
    assert!(refusal.is_err());
    assert_eq!(File::open(cx, &path.0).unwrap().write_at(b"x", 0), refusal);
}

fn tasks_that_share_a_position_overwrite_nothing(cx: &Cx) {
    let path = Scratch::new();
    let mut file = &create(cx, &path);
    cx.scope(|scope| {
        for mark in 0..20 {
            scope.spawn(move |_| file.write_all(&[mark; 5000]).unwrap()).unwrap().detach();
        }
    });
    let mut marks = fs::read(&path.0).unwrap();
    assert_eq!(marks.len(), 20 * 5000);
    marks.dedup();
    assert_eq!(marks.len(), 20);
}

fn a_reader_does_not_move_a_writers_position_back(cx: &Cx) {
    let (path, expected) = (Scratch::new(), bytes(0, 0..8 << 20));
    let mut file = &create(cx, &path);
    cx.scope(|scope| {
        let write =
            |_: &Cx| expected.chunks(1 << 20).try_for_each(|piece| { file }.write_all(piece));
        let writer = scope.spawn(write).unwrap();
        while !writer.is_finished() {
            // The position is always at the end.
            assert_eq!({ file }.read(&mut [0; 10]).unwrap(), 0);
        }
        writer.join(cx).unwrap().unwrap();
    });
    assert_eq!(file.stream_position().unwrap(), 8 << 20);
    assert!(fs::read(&path.0).unwrap() == expected);
}

#[cfg(unix)]
fn without_a_position_a_waiting_read_holds_up_no_write(cx: &Cx) {
    let (near, mut far) = std::os::unix::net::UnixStream::pair().unwrap();
    let echo = std::thread::spawn(move || far.read_exact(&mut [0]).and(far.write_all(b"b")));
    let mut file = &File::from_std(cx, std::os::fd::OwnedFd::from(near).into());
    cx.scope(|scope| {
        scope.spawn(move |_| file.read_exact(&mut [0]).unwrap()).unwrap().detach();
        cx.sleep(MOMENT).unwrap();
        file.write_all(b"a").unwrap();
    });
    echo.join().unwrap().unwrap();
}

fn a_read_of_a_pipe_can_be_given_up_and_loses_nothing(cx: &Cx) {
    let ((reader, mut writer), mut word) = (std::io::pipe().unwrap(), [0; 4]);
    let mut file = File::from_std(cx, as_file(reader));
    writer.write_all(b"ke").unwrap();
    #[cfg(unix)]
    assert_eq!(file.read_at(&mut word, 0), Err(Error::Os(libc::ESPIPE)));
    let mut read = || file.read_exact(&mut word).map_err(Error::from);
    assert_eq!(cx.timeout(MOMENT * 10, &mut read), Err(Error::TimedOut));
    writer.write_all(b"pt").unwrap();
    assert_eq!((read(), &word), (Ok(()), b"kept"));

    // As in `std`, a message that the writer's end has cut short is gone.
    writer.write_all(b"cu").unwrap();
    drop(writer);
    assert_eq!(file.read_exact(&mut word).map_err(Error::from), Err(Error::UnexpectedEof));
    assert_eq!(file.read(&mut word).unwrap(), 0);
}

fn two_readers_of_a_pipe_can_both_give_up(cx: &Cx) {
    let (reader, mut writer) = std::io::pipe().unwrap();
    let file = &File::from_std(cx, as_file(reader));
    assert_eq!({ file }.read(&mut []).unwrap(), 0);
    writer.write_all(b"x").unwrap();
    let read = |cx: &Cx| cx.timeout(MOMENT * 30, || { file }.read(&mut [0]).map_err(Error::from));
    let reads = cx.scope(|scope| {
        [(); 2].map(|()| scope.spawn(read).unwrap()).map(|task| task.join(cx).unwrap())
    });
    assert!(reads.contains(&Err(Error::TimedOut)), "{reads:?}");
}

fn a_write_to_a_full_pipe_can_be_given_up_and_cuts_no_later_one(cx: &Cx) {
    let (_reader, writer) = std::io::pipe().unwrap();
    let mut file = File::from_std(cx, as_file(writer));
    let endless = || file.write_all(&vec![0; 4 << 20]).map_err(Error::from);
    assert_eq!(cx.timeout(MOMENT * 10, endless), Err(Error::TimedOut));
    assert_eq!(file.write(b"next").map_err(Error::from), Err(Error::CutShort));
}

fn a_directory_is_synced_after_a_rename(cx: &Cx) {
    let (old, new) = (Scratch::new(), Scratch::new());
    cokern_os::fs::write(cx, &old.0, "old").and(cokern_os::fs::write(cx, &new.0, "new")).unwrap();
    File::open(cx, &new.0).unwrap().sync_all().unwrap();
    cokern_os::fs::rename(cx, &new.0, &old.0).unwrap();
    File::open(cx, old.0.parent().unwrap()).unwrap().sync_all().unwrap();
    assert_eq!(cokern_os::fs::read_to_string(cx, &old.0).unwrap(), "new");
    assert_eq!(cokern_os::fs::exists(cx, &new.0), Ok(false));
}

#[cfg(target_os = "linux")]
fn a_fifo_that_nobody_opens_can_be_given_up(cx: &Cx) {
    let [unread, unwritten] = [(); 2].map(|()| Scratch::fifo());
    assert_eq!(
        cx.timeout(MOMENT, || cokern_os::fs::write(cx, &unread.0, "x")),
        Err(Error::TimedOut)
    );
    assert_eq!(cx.timeout(MOMENT, || cokern_os::fs::read(cx, &unwritten.0)), Err(Error::TimedOut));
    // These expire at each step of the open in turn.
    for micros in (0..2_000).step_by(20) {
        let open = || File::open(cx, &unwritten.0).map(drop);
        assert_eq!(cx.timeout(Duration::from_micros(micros), open), Err(Error::TimedOut));
    }
    // Nothing is left of either to pair with the next peer, whichever end comes first.
    for (path, delays, text) in [
        (&unread, [MOMENT, Duration::ZERO], "through"),
        (&unwritten, [Duration::ZERO, MOMENT], "x"),
        (&unread, [MOMENT; 2], ""),
    ] {
        cx.scope(|scope| {
            let write = |cx: &Cx| cx.sleep(delays[0]).and(cokern_os::fs::write(cx, &path.0, text));
            scope.spawn(move |cx| write(cx).unwrap()).unwrap().detach();
            cx.sleep(delays[1]).unwrap();
            assert_eq!(cokern_os::fs::read_to_string(cx, &path.0).unwrap(), text);
        });
    }
}

fn buffered_writers_are_flushed_however_their_task_ends(cx: &Cx) {
    for ending in ENDINGS {
        let paths = [(); 100].map(|()| Scratch::new());
        let writers = Vec::from_iter(paths.iter().map(|path| {
            let mut writer = BufWriter::new(create(cx, path));
            writeln!(writer, "paid").unwrap();
            writer
        }));
        end_by(cx, ending, writers);
        assert!(paths.iter().all(|path| fs::read(&path.0).unwrap() == b"paid\n"), "{ending:?}");
    }
}

fn a_timed_out_writer_stops_and_leaves_whole_lines(cx: &Cx) {
    let (path, filler) = (Scratch::new(), "x".repeat(1 << 20));
    let mut file = create(cx, &path);
    let endless = || (0..).try_for_each(|line: u8| writeln!(file, "{line:3}{filler}"));
    assert_eq!(cx.timeout(Duration::ZERO, endless).unwrap_err().kind(), ErrorKind::TimedOut);
    assert_eq!(fs::metadata(&path.0).unwrap().len(), 12 * ((1 << 20) + 4));
}

fn one_large_write_leaves_room_for_the_flush(cx: &Cx) {
    let path = Scratch::new();
    let mut writer = BufWriter::new(create(cx, &path));
    let save = move || writer.write_all(&vec![0; 16 << 20]).and(writer.write_all(b"END"));
    cx.timeout(Duration::ZERO, save).unwrap();
    assert!(fs::read(&path.0).unwrap().ends_with(b"END"));
}

fn a_buffered_writer_is_flushed_after_its_kernel_has_gone<P: Poller + 'static>(poller: fn() -> P) {
    let path = Scratch::new();
    let name = path.0.clone();
    let mut kernel = cokern::Kernel::new(poller());
    let task = kernel.spawn(|cx| BufWriter::new(File::create(cx, name).unwrap())).unwrap();
    let mut writer = kernel.join(task).unwrap();
    writeln!(writer, "paid").unwrap();
    drop((kernel, writer));
    assert_eq!(fs::read(&path.0).unwrap(), b"paid\n");
}

fn a_change_that_is_given_up_never_lands_later(cx: &Cx) {
    let path = Scratch::new();
    for round in 0..600 {
        let limit = Duration::from_micros(round % 100);
        let change = || match round % 2 {
            0 => cokern_os::fs::write(cx, &path.0, "stale"),
            _ => File::create(cx, &path.0).map(drop),
        };
        _ = cx.timeout(limit, change);
        fs::write(&path.0, "fresh").unwrap();
        cx.sleep(MOMENT / 20).unwrap();
        assert_eq!(fs::read(&path.0).unwrap(), b"fresh");
    }
}

#[cfg(target_os = "linux")]
fn direct_reads_and_writes_move_the_position(cx: &Cx) {
    use std::os::unix::fs::OpenOptionsExt;
    #[repr(align(4096))]
    struct Block([u8; 4096]);
    // The temporary directory may be in memory, where no call has to wait for a disk.
    let path =
        Scratch(format!("{}/direct-{}", env!("CARGO_TARGET_TMPDIR"), std::process::id()).into());
    fs::write(&path.0, [0; 3 * 4096])
        .and(fs::File::open(&path.0).and_then(|file| file.sync_all()))
        .unwrap();
    let mut options = OpenOptions::new();
    options.read(true).write(true).custom_flags(rustix::fs::OFlags::DIRECT.bits() as i32);
    let (mut file, mut block) =
        (File::open_with(cx, &path.0, &options).unwrap(), Box::new(Block([0; 4096])));
    for value in 1..=3 {
        block.0.fill(value);
        file.write_all(&block.0).unwrap();
    }
    file.rewind().unwrap();
    assert_eq!(
        [(); 3].map(|()| file.read_exact(&mut block.0).map(|()| block.0[0]).unwrap()),
        [1, 2, 3]
    );
}

#[cfg(target_os = "linux")]
fn at_the_limit_on_threads_a_call_works_or_says_so<P: Poller + 'static>(poller: fn() -> P) {
    use rustix::process::{Resource, Rlimit, setrlimit};
    let file = fs::File::create(&Scratch::new().0).unwrap();
    crate::process::in_child(|| {
        // SAFETY: neither takes a pointer. The limit does not bind root.
        assert!(unsafe { libc::geteuid() != 0 || libc::setuid(65534) == 0 });
        setrlimit(Resource::Nproc, Rlimit { current: Some(1), maximum: Some(1) }).unwrap();
        run(poller, move |cx| {
            let file = File::from_std(cx, file);
            for outcome in [file.write_at(b"x", 0).map(drop), file.sync_all()] {
                assert!(matches!(outcome, Ok(()) | Err(Error::TooManyThreads)), "{outcome:?}");
            }
        });
    });
}

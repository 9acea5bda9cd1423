//! Files, which io_uring reads and writes itself, and epoll leaves to helper threads.

use std::fs::{self, OpenOptions};
use std::io::{Read, Seek, Write};
use std::os::fd::OwnedFd;

use cokern::{Cx, Error};
use cokern_linux::fs::File;

use crate::harness::{MOMENT, Scratch, bytes};

suite! {
    linux a_file_is_written_synced_and_read_back,
    linux tasks_that_share_a_position_overwrite_nothing,
    linux a_reader_does_not_move_a_writers_position_back,
    linux without_a_position_a_waiting_read_holds_up_no_write,
}

fn create(cx: &Cx, path: &Scratch) -> File {
    File::open_with(cx, &path.0, OpenOptions::new().read(true).write(true).create_new(true))
        .unwrap()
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
    assert_eq!(file.read_at(&mut part, u64::MAX), Err(Error::InvalidInput));
    assert_eq!(File::open(cx, &path.0).unwrap().write_at(b"x", 0), Err(Error::Os(libc::EBADF)));
}

fn tasks_that_share_a_position_overwrite_nothing(cx: &Cx) {
    let path = Scratch::new();
    let mut file = &create(cx, &path);
    cx.scope(|scope| {
        for mark in 0..20 {
            scope.spawn(move |_| file.write_all(&[mark; 5000]).unwrap()).unwrap();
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

fn without_a_position_a_waiting_read_holds_up_no_write(cx: &Cx) {
    let (near, mut far) = std::os::unix::net::UnixStream::pair().unwrap();
    let echo = std::thread::spawn(move || far.read_exact(&mut [0]).and(far.write_all(b"b")));
    let mut file = &File::from_std(cx, OwnedFd::from(near).into());
    cx.scope(|scope| {
        scope.spawn(move |_| file.read_exact(&mut [0]).unwrap()).unwrap();
        cx.sleep(MOMENT).unwrap();
        file.write_all(b"a").unwrap();
    });
    echo.join().unwrap().unwrap();
}

/// A helper thread could not be called back from this read.
#[test]
fn io_uring_gives_up_a_read_that_has_started_and_loses_nothing() {
    let test = |cx: &Cx| {
        let (reader, mut writer) = std::io::pipe().unwrap();
        let mut file = File::from_std(cx, OwnedFd::from(reader).into());
        let mut read = || file.read(&mut [0; 8]).map_err(Error::from);
        assert_eq!(cx.timeout(MOMENT, &mut read), Err(Error::TimedOut));
        writer.write_all(b"kept").unwrap();
        assert_eq!(read(), Ok(4));
    };
    cokern_uring::run(test).unwrap();
}

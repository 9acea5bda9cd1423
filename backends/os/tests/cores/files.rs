use std::fs::OpenOptions;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
#[cfg(unix)]
use std::os::fd::OwnedFd;
#[cfg(windows)]
use std::os::windows::io::OwnedHandle as OwnedFd;
use std::path::{Path, PathBuf};

use cokern::Error;
use cokern_os::fs::{self, File};

use crate::support::{SHORT, run};

fn scratch(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}-{}", std::process::id()))
}

#[test]
fn a_file_is_written_synced_and_read_back() -> io::Result<()> {
    run(|cx| {
        let path = scratch("round-trip");
        let mut file = File::create(cx, &path)?;
        file.write_all(b"first\nsecond\n")?;
        assert_eq!(file.write_at(b"F", 0)?, 1);
        file.sync_data()?;
        file.write_all(b"third, cut off")?;
        file.set_len(18)?;
        file.sync_all()?;
        assert_eq!((file.metadata()?.len(), fs::metadata(cx, &path)?.len()), (18, 18));

        let mut file = File::open(cx, &path)?;
        let mut word = [0; 6];
        assert_eq!((file.read_at(&mut word, 6)?, &word), (6, b"second"));
        let lines = BufReader::new(&file).lines().collect::<io::Result<Vec<_>>>()?;
        assert_eq!(lines, ["First", "second", "third"]);
        assert_eq!(file.seek(SeekFrom::End(-2))?, 16);
        assert_eq!((file.read(&mut word)?, file.read(&mut word)?), (2, 0));

        fs::write(cx, &path, "new")?;
        let shared = std::sync::Arc::new(OpenOptions::new().append(true).clone());
        File::open_with(cx, &path, &&shared)?.write_all(b"er")?;
        assert_eq!(fs::read_to_string(cx, &path)?, "newer");
        assert_eq!(fs::read(cx, &path)?, b"newer");
        std::fs::remove_file(path)
    })
}

#[test]
fn errors_keep_their_cause() {
    run(|cx| {
        let kind = |error: Error| io::Error::from(error).kind();
        assert_eq!(kind(File::open(cx, scratch("absent")).unwrap_err()), io::ErrorKind::NotFound);
        assert_eq!(kind(fs::read(cx, ".").unwrap_err()), std::fs::read(".").unwrap_err().kind());
        assert_eq!(fs::metadata(cx, "a\0b").err(), Some(Error::InvalidInput));
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_device_says_so() {
    run(|cx| {
        let full = File::open_with(cx, "/dev/full", OpenOptions::new().write(true));
        assert_eq!(full.unwrap().write(b"x").unwrap_err().kind(), io::ErrorKind::StorageFull);
    });
}

#[test]
fn a_timeout_loses_no_byte_of_a_slow_read() {
    run(|cx| {
        let (reader, mut writer) = io::pipe().unwrap();
        let mut file = File::from_std(cx, OwnedFd::from(reader).into());
        cx.spawn(move |cx| cx.sleep(SHORT * 5).map(|()| writer.write_all(b"late")))
            .unwrap()
            .detach();
        let mut got = Vec::new();
        while cx.timeout(SHORT, || file.read_to_end(&mut got)).is_err() {}
        assert_eq!(got, b"late");
    });
}

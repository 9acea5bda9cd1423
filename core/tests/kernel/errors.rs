//! `Error` beside `io::Error`.

use std::io::{self, ErrorKind};

use cokern::Error;

#[test]
fn errors_survive_the_trip_through_io_and_none_asks_for_a_retry() {
    for error in [Error::Cancelled, Error::TimedOut, Error::Closed, Error::Os(24)] {
        let converted = io::Error::from(error);
        assert_ne!(converted.kind(), ErrorKind::Interrupted);
        assert_eq!((Error::from(&converted), Error::from(converted)), (error, error));
    }
    assert_eq!(Error::from(io::Error::from(ErrorKind::UnexpectedEof)), Error::UnexpectedEof);
}

#[test]
fn each_portable_variant_has_a_code_of_its_kind() {
    macro_rules! pairs {
        ($($name:ident)*) => {
            [(Error::ConnectionTimedOut, ErrorKind::TimedOut), $((Error::$name, ErrorKind::$name)),*]
        };
    }
    let pairs = pairs!(
        WouldBlock InvalidInput Unsupported OutOfMemory AddrInUse AddrNotAvailable BrokenPipe
        ConnectionAborted ConnectionRefused ConnectionReset HostUnreachable NotConnected NotFound
        AlreadyExists PermissionDenied StorageFull NotADirectory IsADirectory DirectoryNotEmpty
    );
    for (error, kind) in pairs {
        let converted = io::Error::from(error);
        assert_eq!((converted.kind(), converted.raw_os_error().is_some()), (kind, true));
        assert_eq!([Error::from(converted), Error::from(io::Error::from(kind))], [error; 2]);
    }
}

#[test]
fn the_systems_own_failures_have_portable_variants() {
    let (program, missing) = (std::env::current_exe().unwrap(), "no such folder/no such file");
    assert_eq!(Error::from(std::fs::read(missing).unwrap_err()), Error::NotFound);
    assert_eq!(Error::from(std::fs::create_dir(program).unwrap_err()), Error::AlreadyExists);

    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    assert_eq!(Error::from(listener.accept().unwrap_err()), Error::WouldBlock);
    let mut stream = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    stream.shutdown(std::net::Shutdown::Write).unwrap();
    assert_eq!(Error::from(io::Write::write(&mut stream, b"x").unwrap_err()), Error::BrokenPipe);
}

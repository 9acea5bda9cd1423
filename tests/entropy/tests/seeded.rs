//! How a test binary gives each version of `getrandom` the seed's bytes.

use std::cell::RefCell;
use std::ffi::c_long;
use std::fs::File;
use std::io::Read;
use std::{ptr, slice};

use cokern_mock::Simulation;
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_ASN1_SIGNING as ECDSA, EcdsaKeyPair};

/// # Safety
/// `length` bytes at `start` can be written. They need not be initialised.
unsafe fn zeroed<'a>(start: *mut u8, length: usize) -> &'a mut [u8] {
    // SAFETY: as the caller promises.
    unsafe {
        start.write_bytes(0, length);
        slice::from_raw_parts_mut(start, length)
    }
}

/// For 0.3 and later, with the flag in `.cargo/config.toml`.
#[unsafe(no_mangle)]
unsafe extern "Rust" fn __getrandom_v03_custom(
    start: *mut u8,
    length: usize,
) -> Result<(), getrandom::Error> {
    // SAFETY: `getrandom` passes its caller's buffer.
    let bytes = unsafe { zeroed(start, length) };
    if cokern_mock::fill_random(bytes) {
        return Ok(());
    }
    File::open("/dev/urandom")
        .and_then(|mut file| file.read_exact(bytes))
        .or(Err(getrandom::Error::UNEXPECTED))
}

/// For 0.2, which `ring` uses and which makes the system call itself, with the flag in `build.rs`.
#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_syscall(
    number: c_long,
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
) -> c_long {
    unsafe extern "C" {
        fn __real_syscall(number: c_long, ...) -> c_long;
    }
    // SAFETY: the arguments are those of the system call. On x86-64 and AArch64 Linux, variadic ones
    // are passed as these are.
    unsafe {
        if number == libc::SYS_getrandom
            && b > 0
            && cokern_mock::fill_random(zeroed(ptr::with_exposed_provenance_mut(a), b))
        {
            return b as c_long;
        }
        __real_syscall(number, a, b, c, d, e, f)
    }
}

fn signature() -> Vec<u8> {
    let random = SystemRandom::new();
    let key = EcdsaKeyPair::generate_pkcs8(&ECDSA, &random).unwrap();
    let key = EcdsaKeyPair::from_pkcs8(&ECDSA, key.as_ref(), &random).unwrap();
    key.sign(&random, b"hello").unwrap().as_ref().to_vec()
}

#[test]
fn a_seed_decides_what_libraries_draw() {
    let draws: [fn() -> Vec<u8>; 2] =
        [signature, || getrandom::u64().unwrap().to_le_bytes().into()];
    for draw in draws {
        let search = || {
            let all = RefCell::new(Vec::new());
            Simulation::new()
                .runs(10)
                .check(|sim| all.borrow_mut().push(sim.join(sim.host("host", move |_| draw()))));
            all.into_inner()
        };
        let all = search();
        assert_eq!(all, search());
        assert_ne!(all[0], all[1]);
        assert_ne!(draw(), draw(), "outside a simulation they are the system's");
    }
}

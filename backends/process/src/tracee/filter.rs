//! The seccomp filter, which decides in the kernel which calls the simulator hears of.

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W};

/// `AUDIT_ARCH_X86_64`.
const ARCHITECTURE: u32 = 0xC000_003E;
/// Offsets into `seccomp_data`.
const NUMBER_AT: u32 = 0;
const ARCHITECTURE_AT: u32 = 4;
const MAP_FLAGS_AT: u32 = 16 + 3 * 8;

/// The instructions of a filter.
pub(crate) struct Filter(pub(super) Vec<u64>);

/// A `sock_filter`. A jump goes to the next instruction if its test holds, and otherwise skips `skip`.
fn instruction(code: u32, operand: u32, skip: u8) -> u64 {
    u64::from(code) | u64::from(skip) << 24 | u64::from(operand) << 32
}

impl Filter {
    /// Catches every call but those that are `passed`, and mappings that have no file.
    pub(crate) fn new(passed: impl Iterator<Item = u32>) -> Self {
        let load = |offset| instruction(BPF_LD | BPF_W | BPF_ABS, offset, 0);
        let if_equal = |value, skip| instruction(BPF_JMP | BPF_JEQ, value, skip);
        let end = |action| instruction(BPF_RET, action, 0);
        let allow = end(libc::SECCOMP_RET_ALLOW);

        let mut code = vec![load(NUMBER_AT)];
        code.extend(passed.flat_map(|number| [if_equal(number, 1), allow]));
        code.extend([
            if_equal(libc::SYS_mmap as u32, 3),
            load(MAP_FLAGS_AT),
            instruction(BPF_JMP | BPF_JSET, libc::MAP_ANONYMOUS as u32, 1),
            allow,
        ]);
        // The calls of 32-bit code have other numbers, so all of those are caught.
        let length = u8::try_from(code.len()).expect("few calls are passed");
        let start = [load(ARCHITECTURE_AT), if_equal(ARCHITECTURE, length)];
        Self([&start[..], &code, &[end(libc::SECCOMP_RET_USER_NOTIF)]].concat())
    }
}

pub(super) fn is_native(architecture: u32) -> bool {
    architecture == ARCHITECTURE
}

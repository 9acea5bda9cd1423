use std::hint::black_box;
use std::time::Duration;

use cokern::{Cx, Kernel};
use cokern_mock::Mock;

use crate::support::{passes_in_child, status_bytes};

fn idle(kernel: &mut Kernel<Mock>) {
    let task = kernel.spawn(|cx| cx.sleep(Duration::from_secs(1))).unwrap();
    kernel.join(task).unwrap().unwrap();
}

#[test]
fn resident_memory_returns_after_a_burst() {
    // Without guard markers, the default `vm.max_map_count` allows only about 32,000.
    const TASKS: usize = 100_000;
    passes_in_child(|| {
        let mut kernel = Kernel::builder(Mock::new()).stack_size(8 << 10).build();
        idle(&mut kernel);
        let start = status_bytes("VmRSS");
        let mut spawned = 0;
        while spawned < TASKS {
            // They end in no particular order.
            match kernel
                .spawn(move |cx| cx.sleep(Duration::from_nanos(spawned as u64 * 7919 % 1000)))
            {
                Ok(_) => spawned += 1,
                Err(refused) if refused.error == cokern::Error::TooManyMappings => break,
                Err(refused) => panic!("{refused}"),
            }
        }
        if spawned == TASKS {
            assert!(status_bytes("VmRSS") > start + TASKS * 4096);
        }
        kernel.run().unwrap();
        assert!(spawned > 30_000 && status_bytes("VmRSS") < start + (40 << 20));
        idle(&mut kernel);
        assert!(
            status_bytes("VmRSS") < start + (1 << 20),
            "{} from {start}",
            status_bytes("VmRSS")
        );
    });
}

#[test]
fn stacks_are_committed_lazily_and_handed_back_when_idle() {
    #[inline(never)]
    fn dig(_: &Cx) {
        black_box(&mut [1u8; 12 << 20]);
    }
    passes_in_child(|| {
        let mut kernel = Kernel::builder(Mock::new()).stack_size(16 << 20).build();
        let start = status_bytes("VmRSS");
        // The first keeps the slab mapped, and idles the kernel.
        let waiter = kernel.spawn(|cx| cx.sleep(Duration::from_secs(1))).unwrap();
        let diggers = [None, Some(13 << 20)].map(|size| match size {
            Some(size) => kernel.task().stack_size(size).spawn(dig).unwrap(),
            None => kernel.spawn(dig).unwrap(),
        });
        assert!(status_bytes("VmRSS") < start + (1 << 20));
        diggers.into_iter().for_each(|digger| kernel.join(digger).unwrap());
        assert!(status_bytes("VmRSS") > start + (20 << 20));
        kernel.join(waiter).unwrap().unwrap();
        assert!(status_bytes("VmRSS") < start + (1 << 20));
    });
}

#[test]
fn threads_give_their_signal_stacks_back() {
    let on_new_thread = || {
        let thread = std::thread::spawn(|| {
            // SAFETY: all zeroes is a valid `stack_t`.
            unsafe {
                let none = libc::stack_t { ss_flags: libc::SS_DISABLE, ..std::mem::zeroed() };
                libc::sigaltstack(&none, std::ptr::null_mut());
            }
            cokern::stack::Stack::new(4096).unwrap();
        });
        thread.join().unwrap();
    };
    passes_in_child(|| {
        on_new_thread();
        let start = status_bytes("VmSize");
        (0..200).for_each(|_| on_new_thread());
        assert!(status_bytes("VmSize") < start + (1 << 20));
    });
}

use std::hint::black_box;
use std::time::Duration;

use cokern::{Budget, Cx, Kernel};
use cokern_mock::Mock;

#[cfg(target_os = "linux")]
use crate::linux::{has_guard_markers, status_bytes};
#[cfg(unix)]
use crate::support::page_faults;
use crate::support::{page_scale, passes_in_child, resident_bytes};

fn idle(kernel: &mut Kernel<Mock>) {
    let task = kernel.spawn(|cx| cx.sleep(Duration::from_secs(1))).unwrap();
    kernel.join(task).unwrap().unwrap();
}

#[test]
fn resident_memory_returns_after_a_burst() {
    // Without guard markers, the default `vm.max_map_count` allows only about 32,000. That binds
    // Wine too.
    const TASKS: usize = if cfg!(linux) { 100_000 } else { 20_000 };
    passes_in_child(|| {
        let mut kernel = Kernel::builder(Mock::new()).stack_size(8 << 10).build();
        idle(&mut kernel);
        let start = resident_bytes();
        let mut spawned = 0;
        while spawned < TASKS {
            // They end in no particular order.
            match kernel
                .spawn(move |cx| cx.sleep(Duration::from_nanos(1 + spawned as u64 * 7919 % 1000)))
            {
                Ok(_) => spawned += 1,
                Err(refused) if refused.error == cokern::Error::TooManyMappings => break,
                Err(refused) => panic!("{refused}"),
            }
        }
        kernel.step(Budget::slices(spawned)).unwrap();
        assert!(resident_bytes() > start + spawned * 4096);
        kernel.run().unwrap();
        assert!(
            spawned >= TASKS.min(30_000) && resident_bytes() < start + (40 << 20) * page_scale()
        );
        idle(&mut kernel);
        assert!(
            resident_bytes() < start + (1 << 20) * page_scale(),
            "{} from {start}",
            resident_bytes()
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
        let start = resident_bytes();
        // The first keeps the slab mapped, and idles the kernel.
        let waiter = kernel.spawn(|cx| cx.sleep(Duration::from_secs(1))).unwrap();
        let diggers = [None, Some(13 << 20)].map(|size| match size {
            Some(size) => kernel.task().stack_size(size).spawn(dig).unwrap(),
            None => kernel.spawn(dig).unwrap(),
        });
        assert!(resident_bytes() < start + (1 << 20) * page_scale());
        diggers.into_iter().for_each(|digger| kernel.join(digger).unwrap());
        assert!(resident_bytes() > start + (20 << 20));
        kernel.join(waiter).unwrap().unwrap();
        assert!(resident_bytes() < start + (1 << 20) * page_scale());
    });
}

#[test]
#[cfg(target_os = "linux")]
fn threads_give_their_signal_stacks_back() {
    let on_new_thread = || {
        let thread = std::thread::spawn(|| {
            crate::signals::remove_signal_stack();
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

/// Runs `f` as a task, with the resident bytes at its start.
fn in_task(f: impl FnOnce(&Cx, usize) + 'static) {
    let mut kernel = Kernel::new(Mock::new());
    let task = kernel.task().stack_size(1 << 20).spawn(|cx| f(cx, resident_bytes())).unwrap();
    kernel.join(task).unwrap();
}

#[inline(never)]
fn touch_128_kib() {
    black_box(&mut [1u8; 128 << 10]);
}

#[test]
fn a_task_that_has_not_started_takes_under_400_bytes_and_a_burst_takes_one_stack() {
    const TASKS: usize = 20_000;
    passes_in_child(|| {
        in_task(|cx, start| {
            let tasks = Vec::from_iter((0..TASKS).map(|index| cx.spawn(move |_| index).unwrap()));
            assert!(resident_bytes() < start + TASKS * 400);
            let sum: usize = tasks.into_iter().map(|task| task.join(cx).unwrap()).sum();
            assert_eq!(sum, TASKS * (TASKS - 1) / 2);
            assert!(resident_bytes() < start + TASKS * 400);
        });
    });
}

#[test]
fn an_ended_task_keeps_no_pages_for_its_handle_or_its_waker() {
    fn keep<const CAPTURED: usize>(
        cx: &Cx,
        size: usize,
        locals: usize,
    ) -> impl Sized + use<CAPTURED> {
        let captured = [7u8; CAPTURED];
        let work = move |cx: &Cx| (touch_128_kib(), black_box(captured), cx.waker().unwrap());
        let spawn = || cx.task().name("ended").stack_size(size).locals(locals).spawn(work).unwrap();
        let handle = spawn();
        handle.wait(cx).unwrap();
        let ((), intact, waker) = spawn().join(cx).unwrap();
        assert!(intact == captured && handle.name() == "ended");
        (handle, waker)
    }
    passes_in_child(|| {
        in_task(|cx, start| {
            let sizes = (0..200).map(|index| (256 + index % 10 * 16) << 10);
            let _kept = Vec::from_iter(sizes.map(|size| {
                (
                    keep::<8>(cx, size, 0),
                    keep::<500>(cx, size, 0),
                    keep::<5000>(cx, size, 0),
                    keep::<8>(cx, size, 64),
                )
            }));
            cx.sleep(Duration::from_secs(1)).unwrap();
            // They have touched 200 MiB. Half keep a few pages, for what is too large for a control block.
            assert!(resident_bytes() < start + (16 << 20) * page_scale());
        });
    });
}

#[test]
#[cfg(unix)]
fn waves_of_tasks_find_their_stacks_warm() {
    passes_in_child(|| {
        in_task(|cx, _| {
            let wave = |size| {
                let nap = |cx: &Cx| cx.sleep(Duration::from_millis(100));
                cx.scope(|scope| {
                    (0..5_000).for_each(|_| {
                        cx.task().stack_size(size).spawn_scoped(scope, nap).unwrap().detach()
                    });
                });
                cx.sleep(Duration::from_millis(50)).unwrap();
            };
            let both = || [cokern::stack::DEFAULT_SIZE, 32 << 10].into_iter().for_each(wave);
            both();
            let before = page_faults();
            (0..10).for_each(|_| both());
            assert!(page_faults() < before + 1_000, "{}", page_faults() - before);
        });
    });
}

#[test]
#[cfg(target_os = "linux")]
fn scattered_survivors_keep_few_page_tables() {
    passes_in_child(|| {
        // Plain guards allow fewer tasks, and Linux frees no page table that spans two mappings.
        let (tasks, most) = if has_guard_markers() && usize::BITS == 64 {
            (100_000, 8 << 20)
        } else {
            (10_000, 16 << 20)
        };
        in_task(move |cx, _| {
            for index in 0..tasks {
                let nap = Duration::from_secs(if index % 200 == 0 { 100 } else { 1 });
                cx.spawn(move |cx| cx.sleep(nap)).unwrap().detach();
            }
            cx.sleep(Duration::from_secs(3)).unwrap();
            assert!(status_bytes("VmPTE") < most, "{}", status_bytes("VmPTE"));
        });
    });
}

#[test]
fn stacks_that_tasks_are_given_do_not_pile_up() {
    passes_in_child(|| {
        in_task(|cx, start| {
            for _ in 0..5_000 {
                let stack = cokern::stack::Stack::new(cokern::stack::DEFAULT_SIZE).unwrap();
                cx.task().stack(stack).spawn(|_| ()).unwrap().join(cx).unwrap();
            }
            assert!(resident_bytes() < start + (1 << 20) * page_scale());
        });
    });
}

#[test]
#[cfg(unix)]
fn joining_a_task_with_a_large_closure_leaves_its_stack_warm() {
    passes_in_child(|| {
        in_task(|cx, _| {
            let (captured, before) = ([1u8; 5000], page_faults());
            for _ in 0..100 {
                cx.task()
                    .stack_size(256 << 10)
                    .spawn(move |_| (touch_128_kib(), black_box(captured)[0]))
                    .unwrap()
                    .join(cx)
                    .unwrap();
            }
            assert!(page_faults() < before + 100);
        });
    });
}

#[test]
fn a_kernel_that_is_not_running_keeps_little() {
    passes_in_child(|| {
        let (mut kernel, start) = (Kernel::new(Mock::new()), resident_bytes());
        let idle = kernel.spawn(|cx| cx.sleep(Duration::MAX)).unwrap();
        let tasks = Vec::from_iter((0..10_000).map(|_| kernel.spawn(Cx::yield_now).unwrap()));
        tasks.into_iter().rev().for_each(|task| kernel.join(task).unwrap().unwrap());
        // They have touched 40 MB.
        assert!(!idle.is_finished() && resident_bytes() < start + (12 << 20) * page_scale());
    });
}

#[test]
fn control_blocks_do_not_stay_cached_once_run_has_returned() {
    passes_in_child(|| {
        let (mut kernel, start) = (Kernel::new(Mock::new()), resident_bytes());
        let task = kernel.spawn(|cx| {
            let ended = |_| Some(cx.spawn(|_| ()).unwrap()).inspect(|task| task.wait(cx).unwrap());
            Vec::from_iter((0..50_000).map(ended)).len()
        });
        assert_eq!(kernel.join(task.unwrap()).unwrap(), 50_000);
        assert!(resident_bytes() < start + (4 << 20));
    });
}

//! Classic bugs of firmware. Each function has the bug unless `fixed`, and none shows in the plain
//! schedule.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use cokern::{Cx, Error, Result, Signal};
use cokern_bare::simulation::Chip;
use cokern_bare::{Queue, statics};
use cokern_mock::{Cause, Schedule, Sim, Simulation};

use crate::MILLISECOND;

/// A driver finds its device busy, and clears a stale interrupt before it waits for the next.
fn lost_interrupt(sim: &Sim, fixed: bool) {
    statics! {
        static SAMPLE: AtomicU32 = AtomicU32::new(0);
    }
    static CONVERTED: Signal = Signal::new();
    let chip = Chip::new(sim);
    let converter = chip.clone();
    let firmware = chip.run(move |cx| {
        converter.interrupt("ADC", ..=MILLISECOND, || {
            SAMPLE.store(512, Relaxed);
            CONVERTED.raise();
        });
        if fixed {
            CONVERTED.take();
        }
        if SAMPLE.load(Relaxed) == 0 {
            if !fixed {
                CONVERTED.take();
            }
            CONVERTED.wait(cx)?;
        }
        Ok::<_, Error>(SAMPLE.load(Relaxed))
    });
    assert_eq!(sim.join(firmware), Ok(512));
}

/// A byte comes each millisecond, and the queue is too short for the slowest write to flash.
fn queue_overrun(sim: &Sim, fixed: bool) {
    const BYTES: u8 = 24;
    static SHORT: Queue<u8, 6> = Queue::new();
    static LONG: Queue<u8, 8> = Queue::new();
    statics! {
        static OVERRUNS: AtomicU32 = AtomicU32::new(0);
    }
    fn receive<const N: usize>(chip: Chip, queue: &'static Queue<u8, N>, byte: u8) {
        chip.clone().interrupt("UART", MILLISECOND..=MILLISECOND, move || {
            OVERRUNS.fetch_add(queue.try_push(byte).is_err().into(), Relaxed);
            if byte + 1 < BYTES {
                receive(chip, queue, byte + 1);
            }
        });
    }
    fn store<const N: usize>(cx: &Cx, chip: Chip, queue: &'static Queue<u8, N>) -> Result<()> {
        static WRITTEN: Signal = Signal::new();
        receive(chip.clone(), queue, 0);
        for _page in 0..BYTES / 12 {
            for _ in 0..12 {
                queue.pop(cx)?;
                assert_eq!(OVERRUNS.load(Relaxed), 0, "a byte was lost");
            }
            chip.interrupt("FLASH", 2 * MILLISECOND..=15 * MILLISECOND / 2, || WRITTEN.raise());
            WRITTEN.wait(cx)?;
        }
        Ok(())
    }
    let chip = Chip::new(sim);
    let own = chip.clone();
    let firmware =
        chip.run(move |cx| if fixed { store(cx, own, &LONG) } else { store(cx, own, &SHORT) });
    assert_eq!(sim.join(firmware), Ok(()));
}

/// A modem's reply comes after its timeout, and is taken for the reply to the next command.
fn timeout_races_reply(sim: &Sim, fixed: bool) {
    static REPLIES: Queue<u8, 4> = Queue::new();
    let chip = Chip::new(sim);
    let modem = chip.clone();
    let ask = move |cx: &Cx, command: u8| {
        let reply = move || REPLIES.try_push(command).unwrap();
        modem.interrupt("MODEM", 2 * MILLISECOND..=11 * MILLISECOND, reply);
        cx.timeout(10 * MILLISECOND, || {
            loop {
                match REPLIES.pop(cx)? {
                    stale if fixed && stale != command => {}
                    reply => return Ok(reply),
                }
            }
        })
    };
    let firmware = chip.run(move |cx| {
        for command in 1..=2 {
            let reply = ask(cx, command);
            assert!(
                reply == Ok(command) || reply == Err(Error::TimedOut),
                "{reply:?} to {command}"
            );
        }
    });
    sim.join(firmware);
}

fn prove(name: &str, cause: Cause, shrunk_to: &str, test: fn(&Sim, bool)) {
    let plain = Simulation::new().schedule(Schedule::Exhaustive { reorderings: 0 }).runs(1);
    plain.check(|sim| test(sim, false));

    let report = Simulation::new().run(|sim| test(sim, false)).unwrap_err();
    assert_eq!(report.cause(), cause, "{report}");
    assert!(report.to_string().contains(shrunk_to), "{report}");
    let row = format!("| `{name}` | {} |", report.runs());
    assert!(include_str!("../../../../docs/firmware-testing.md").contains(&row), "{row}\n{report}");

    assert_eq!(Simulation::new().check(|sim| test(sim, true)).runs(), 1000);
}

#[test]
fn a_lost_interrupt_is_found() {
    prove(
        "lost_interrupt",
        Cause::Deadlock,
        "0 reorderings, 0 faults and 1 choice",
        lost_interrupt,
    );
}

#[test]
fn a_queue_overrun_is_found() {
    prove("queue_overrun", Cause::Panic, "0 reorderings, 0 faults and 1 choice", queue_overrun);
}

#[test]
fn a_timeout_that_races_a_reply_is_found() {
    prove(
        "timeout_races_reply",
        Cause::Panic,
        "0 reorderings, 0 faults and 1 choice",
        timeout_races_reply,
    );
}

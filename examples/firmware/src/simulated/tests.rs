//! The shell and its driver, with interrupts at every moment that the simulator can think of.

use std::time::Duration;

use cokern_bare::simulation::Chip;
use cokern_mock::{Sim, Simulation};

use crate::registers::{connect, with_devices};

/// Types `input`, which ends in `exit`, and returns what the shell has shown.
fn session(sim: &Sim, input: &str) -> String {
    let chip = Chip::new(sim);
    connect(&chip, input);
    let firmware = chip.run(|cx| {
        crate::board::init();
        let blink = cx.task().name("blink").spawn(crate::blink)?;
        crate::run(cx).inspect(|()| blink.cancel())
    });
    assert_eq!(sim.join_within(firmware, Duration::from_secs(60)), Ok(()));
    // The last byte is still on its way.
    sim.sleep(Duration::from_millis(1));
    with_devices(|devices| devices.screen.replace("\r\n", "\n"))
}

#[test]
fn no_byte_is_lost_in_either_direction() {
    Simulation::new().check(|sim| {
        let screen = session(sim, "blinx\x08k\rexit\r");
        let lines = [
            "cokern shell: type `help`",
            "> blinx\x08 \x08k",
            "blink takes a positive number of milliseconds",
            "> exit",
        ];
        assert_eq!(Vec::from_iter(screen.lines()), lines);
    });
}

#[test]
fn the_led_blinks_while_the_shell_sleeps_and_each_run_counts_from_zero() {
    Simulation::new().seeds(0..200).check(|sim| {
        let screen = session(sim, "sleep 3200\rstatus\rblink 5\rexit\r");
        assert!(screen.contains("s, 3 blinks\n"), "{screen}");
        assert_eq!(with_devices(|devices| devices.led_changes), 7);
    });
}

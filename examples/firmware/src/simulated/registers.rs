//! A model of the serial port and the LED, behind the registers that the real driver uses.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::time::Duration;

use cokern_bare::simulation::{Chip, access};

use crate::board::{self, RECEIVING, Register, SENDING};

/// The most that a byte takes, in either direction.
const BYTE_TIME: Duration = Duration::from_micros(100);

pub struct Devices {
    chip: Chip,
    /// What has been typed, and has yet to reach the port. As in QEMU, it waits for room.
    typed: VecDeque<u8>,
    received: Option<u8>,
    sending: Option<u8>,
    pub screen: String,
    pub led_changes: u32,
}

thread_local!(static DEVICES: RefCell<Option<Devices>> = const { RefCell::new(None) });

pub fn with_devices<T>(f: impl FnOnce(&mut Devices) -> T) -> T {
    DEVICES.with_borrow_mut(|devices| f(devices.as_mut().expect("`connect` comes first")))
}

/// Gives `chip` new devices, and starts typing `input`.
pub fn connect(chip: &Chip, input: &str) {
    DEVICES.set(Some(Devices {
        chip: chip.clone(),
        typed: input.bytes().collect(),
        received: None,
        sending: None,
        screen: String::new(),
        led_changes: 0,
    }));
    with_devices(Devices::receive_next);
}

impl Devices {
    fn receive_next(&mut self) {
        let Some(byte) = self.typed.pop_front() else { return };
        self.chip.interrupt("received", ..=BYTE_TIME, move || {
            with_devices(|devices| devices.received = Some(byte));
            board::on_received();
        });
    }

    fn send(&mut self, byte: u8) {
        assert!(self.sending.replace(byte).is_none(), "a byte was written over another");
        self.chip.interrupt("sent", ..=BYTE_TIME, || {
            with_devices(|devices| devices.screen.extend(devices.sending.take().map(char::from)));
            board::on_sent();
        });
    }

    fn read(&mut self, register: Register) -> u32 {
        match register {
            Register::UartState => {
                self.received.map_or(0, |_| RECEIVING) | self.sending.map_or(0, |_| SENDING)
            }
            Register::UartData => {
                self.receive_next();
                self.received.take().expect("the port was read while empty").into()
            }
            _ => 0,
        }
    }

    fn write(&mut self, register: Register, value: u32) {
        match register {
            Register::UartData => self.send(value as u8),
            Register::Leds => self.led_changes += 1,
            _ => {}
        }
    }
}

pub fn read(register: Register) -> u32 {
    access(|| with_devices(|devices| devices.read(register)))
}

pub fn write(register: Register, value: u32) {
    access(|| with_devices(|devices| devices.write(register, value)));
}

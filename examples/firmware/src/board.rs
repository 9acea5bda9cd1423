//! The board's LED and serial port. On a real chip, its HAL does this.

use core::fmt;

use cokern::{Cx, Error, Result, Signal};
use cortex_m_rt::exception;

pub const HERTZ: u32 = 25_000_000;

const LEDS: Register = Register(0x4002_8000);
const ENABLE_INTERRUPTS: Register = Register(0xe000_e100);
const UART_DATA: Register = Register(0x4000_4000);
const UART_STATE: Register = Register(0x4000_4004);
const UART_CONTROL: Register = Register(0x4000_4008);
const UART_CLEAR_INTERRUPTS: Register = Register(0x4000_400c);
const UART_DIVIDER: Register = Register(0x4000_4010);

/// Bits of the state and interrupt registers.
const SENDING: u32 = 1;
const RECEIVING: u32 = 1 << 1;

static RECEIVED: Signal = Signal::new();
static SENT: Signal = Signal::new();

struct Register(usize);

impl Register {
    fn read(self) -> u32 {
        // SAFETY: each constant above is a device register of this board.
        unsafe { (self.0 as *const u32).read_volatile() }
    }

    fn write(self, value: u32) {
        // SAFETY: as in `read`.
        unsafe { (self.0 as *mut u32).write_volatile(value) }
    }
}

pub fn init() {
    UART_DIVIDER.write(HERTZ / 115_200);
    UART_CONTROL.write(0b1111); // both directions, each with its interrupt
    ENABLE_INTERRUPTS.write(0b11);
}

pub fn set_led(on: bool) {
    LEDS.write(on.into());
}

/// With a chip's own crate, these would be two `#[interrupt]` functions.
#[exception]
unsafe fn DefaultHandler(number: i16) {
    let (flag, signal) = match number {
        0 => (RECEIVING, &RECEIVED),
        1 => (SENDING, &SENT),
        _ => panic!("unexpected interrupt {number}"),
    };
    UART_CLEAR_INTERRUPTS.write(flag);
    signal.raise();
}

/// The serial port. It parks the task until its interrupt.
///
/// It holds one byte, and QEMU holds back the rest. Where bytes would be lost instead, have the
/// handler move them to a `cokern_bare::Queue`.
pub struct Serial<'a>(pub &'a Cx);

impl Serial<'_> {
    pub fn read_byte(&mut self) -> Result<u8> {
        while UART_STATE.read() & RECEIVING == 0 {
            RECEIVED.wait(self.0)?;
        }
        Ok(UART_DATA.read() as u8)
    }

    pub fn write_byte(&mut self, byte: u8) -> Result<()> {
        while UART_STATE.read() & SENDING != 0 {
            SENT.wait(self.0)?;
        }
        UART_DATA.write(byte.into());
        Ok(())
    }

    /// For `write!`. It fails only if the task is cancelled or times out.
    pub fn write_fmt(&mut self, text: fmt::Arguments<'_>) -> Result<()> {
        fmt::write(self, text).map_err(|_| Error::Cancelled)
    }
}

impl fmt::Write for Serial<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let mut bytes = text
            .bytes()
            .flat_map(|byte| (byte == b'\n').then_some(b'\r').into_iter().chain([byte]));
        bytes.try_for_each(|byte| self.write_byte(byte)).map_err(|_| fmt::Error)
    }
}

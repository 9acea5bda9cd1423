//! The board's LED and serial port. On a real chip, its HAL does this.

use core::fmt;

use cokern::{Cx, Error, Result, Signal};

use crate::registers::{read, write};

pub const HERTZ: u32 = 25_000_000;

#[derive(Clone, Copy)]
#[repr(u32)]
pub(crate) enum Register {
    Leds = 0x4002_8000,
    EnableInterrupts = 0xe000_e100,
    UartData = 0x4000_4000,
    UartState = 0x4000_4004,
    UartControl = 0x4000_4008,
    UartClearInterrupts = 0x4000_400c,
    UartDivider = 0x4000_4010,
}

/// Bits of the state and interrupt registers.
pub(crate) const SENDING: u32 = 1;
pub(crate) const RECEIVING: u32 = 1 << 1;

static RECEIVED: Signal = Signal::new();
static SENT: Signal = Signal::new();

pub fn init() {
    write(Register::UartDivider, HERTZ / 115_200);
    write(Register::UartControl, 0b1111); // both directions, each with its interrupt
    write(Register::EnableInterrupts, 0b11);
}

pub fn set_led(on: bool) {
    write(Register::Leds, on.into());
}

/// The handler of interrupt 0.
pub fn on_received() {
    write(Register::UartClearInterrupts, RECEIVING);
    RECEIVED.raise();
}

/// The handler of interrupt 1.
pub fn on_sent() {
    write(Register::UartClearInterrupts, SENDING);
    SENT.raise();
}

/// The serial port. It parks the task until its interrupt.
///
/// It holds one byte, and QEMU holds back the rest. Where bytes would be lost instead, have the
/// handler move them to a `cokern_bare::Queue`.
pub struct Serial<'a>(pub &'a Cx);

impl Serial<'_> {
    pub fn read_byte(&mut self) -> Result<u8> {
        while read(Register::UartState) & RECEIVING == 0 {
            RECEIVED.wait(self.0)?;
        }
        Ok(read(Register::UartData) as u8)
    }

    pub fn write_byte(&mut self, byte: u8) -> Result<()> {
        while read(Register::UartState) & SENDING != 0 {
            SENT.wait(self.0)?;
        }
        write(Register::UartData, byte.into());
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

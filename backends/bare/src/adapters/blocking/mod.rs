//! Async buses and streams behind the blocking traits.

#[cfg(feature = "embedded-hal-async")]
mod i2c;
#[cfg(feature = "embedded-hal-async")]
mod spi;
#[cfg(feature = "embedded-io-async")]
mod stream;

use cokern::Cx;

use super::ParkingError;

/// Presents an async bus or stream as the blocking trait of the same name. A call parks the task
/// until the device's future is ready, so an unmodified blocking driver lets other tasks run.
///
/// | feature | traits | cancellation or a timeout |
/// |---|---|---|
/// | `embedded-hal-async` | `SpiDevice` | Fails a transaction before it begins. One that has begun finishes, or the chip would stay selected. |
/// | `embedded-hal-async` | `SpiBus` | Has no effect: the caller has selected a chip, and may be in the middle of a command. |
/// | `embedded-hal-async` | `I2c` | Drops the future, since a target can hold the clock for ever. |
/// | `embedded-io-async` | `Read`, `BufRead`, `Write` | Drops the future. The HAL says whether that can lose data; its buffered ports do not. |
#[derive(Debug)]
pub struct Blocking<D> {
    cx: Cx,
    device: D,
}

impl<D> Blocking<D> {
    /// Wraps `device`, for the tasks of the kernel of `cx`.
    pub fn new(cx: &Cx, device: D) -> Self {
        Self { cx: cx.clone(), device }
    }

    /// The device, say to change its settings.
    pub fn get_mut(&mut self) -> &mut D {
        &mut self.device
    }

    /// Gives the device back.
    pub fn into_inner(self) -> D {
        self.device
    }
}

fn block_on<T, E>(cx: &Cx, call: impl Future<Output = Result<T, E>>) -> Result<T, ParkingError<E>> {
    cx.block_on(call).map_err(ParkingError::Wait)?.map_err(ParkingError::Device)
}

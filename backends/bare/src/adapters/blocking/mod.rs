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

fn block_on<T, E, F: Future<Output = Result<T, E>>>(
    cx: &Cx,
    call: impl FnOnce() -> F,
) -> Result<T, ParkingError<E>> {
    cx.block_on(Deferred(call)).map_err(ParkingError::Wait)?.map_err(ParkingError::Device)
}

/// A HAL's future can be large. This makes it inside `Cx::block_on`, which has probed the stack for it.
struct Deferred<C>(C);

impl<C: FnOnce() -> F, F: Future> IntoFuture for Deferred<C> {
    type Output = F::Output;
    type IntoFuture = F;

    fn into_future(self) -> F {
        self.0()
    }
}

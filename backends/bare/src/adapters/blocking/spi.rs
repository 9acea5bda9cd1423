//! SPI. The controller drives the clock, so a transfer always ends, and can be waited for.

use cokern::Cx;
use embedded_hal::spi::{ErrorType, Operation, SpiBus, SpiDevice};
use embedded_hal_async::spi::{SpiBus as AsyncBus, SpiDevice as AsyncDevice};

use super::{Blocking, ParkingError, block_on};

fn finish<E, F: Future<Output = Result<(), E>>>(
    cx: &Cx,
    call: impl FnOnce() -> F,
) -> Result<(), ParkingError<E>> {
    cx.shield(|| block_on(cx, call))
}

impl<D: ErrorType> ErrorType for Blocking<D> {
    type Error = ParkingError<D::Error>;
}

impl<W: Copy + 'static, D: AsyncDevice<W>> SpiDevice<W> for Blocking<D> {
    fn transaction(&mut self, operations: &mut [Operation<'_, W>]) -> Result<(), Self::Error> {
        self.cx.checkpoint("SpiDevice::transaction").map_err(ParkingError::Wait)?;
        finish(&self.cx, || self.device.transaction(operations))
    }
}

impl<W: Copy + 'static, D: AsyncBus<W>> SpiBus<W> for Blocking<D> {
    fn read(&mut self, words: &mut [W]) -> Result<(), Self::Error> {
        finish(&self.cx, || self.device.read(words))
    }

    fn write(&mut self, words: &[W]) -> Result<(), Self::Error> {
        finish(&self.cx, || self.device.write(words))
    }

    fn transfer(&mut self, read: &mut [W], write: &[W]) -> Result<(), Self::Error> {
        finish(&self.cx, || self.device.transfer(read, write))
    }

    fn transfer_in_place(&mut self, words: &mut [W]) -> Result<(), Self::Error> {
        finish(&self.cx, || self.device.transfer_in_place(words))
    }

    fn flush(&mut self) -> Result<(), Self::Error> {
        finish(&self.cx, || self.device.flush())
    }
}

//! I²C.

use embedded_hal::i2c::{AddressMode, ErrorType, I2c, Operation};
use embedded_hal_async::i2c::I2c as AsyncI2c;

use super::{Blocking, ParkingError, block_on};

impl<D: ErrorType> ErrorType for Blocking<D> {
    type Error = ParkingError<D::Error>;
}

// Each method is forwarded, since a HAL may do more in one than `transaction` would.
impl<A: AddressMode, D: AsyncI2c<A>> I2c<A> for Blocking<D> {
    fn read(&mut self, address: A, read: &mut [u8]) -> Result<(), Self::Error> {
        block_on(&self.cx, || self.device.read(address, read))
    }

    fn write(&mut self, address: A, write: &[u8]) -> Result<(), Self::Error> {
        block_on(&self.cx, || self.device.write(address, write))
    }

    fn write_read(&mut self, address: A, write: &[u8], read: &mut [u8]) -> Result<(), Self::Error> {
        block_on(&self.cx, || self.device.write_read(address, write, read))
    }

    fn transaction(
        &mut self,
        address: A,
        operations: &mut [Operation<'_>],
    ) -> Result<(), Self::Error> {
        block_on(&self.cx, || self.device.transaction(address, operations))
    }
}

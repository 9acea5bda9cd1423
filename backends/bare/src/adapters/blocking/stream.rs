//! Byte streams.

use embedded_io::{BufRead, ErrorType, Read, ReadReady, Write, WriteReady};

use super::{Blocking, ParkingError, block_on};

impl<D: ErrorType> ErrorType for Blocking<D> {
    type Error = ParkingError<D::Error>;
}

impl<D: embedded_io_async::Read> Read for Blocking<D> {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Self::Error> {
        block_on(&self.cx, || self.device.read(buffer))
    }
}

impl<D: embedded_io_async::BufRead> BufRead for Blocking<D> {
    fn fill_buf(&mut self) -> Result<&[u8], Self::Error> {
        block_on(&self.cx, || self.device.fill_buf())
    }

    fn consume(&mut self, count: usize) {
        self.device.consume(count);
    }
}

impl<D: embedded_io_async::Write> Write for Blocking<D> {
    fn write(&mut self, bytes: &[u8]) -> Result<usize, Self::Error> {
        block_on(&self.cx, || self.device.write(bytes))
    }

    fn flush(&mut self) -> Result<(), Self::Error> {
        block_on(&self.cx, || self.device.flush())
    }
}

impl<D: ReadReady + embedded_io_async::Read> ReadReady for Blocking<D> {
    fn read_ready(&mut self) -> Result<bool, Self::Error> {
        self.device.read_ready().map_err(ParkingError::Device)
    }
}

impl<D: WriteReady + embedded_io_async::Write> WriteReady for Blocking<D> {
    fn write_ready(&mut self) -> Result<bool, Self::Error> {
        self.device.write_ready().map_err(ParkingError::Device)
    }
}

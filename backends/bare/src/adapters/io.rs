//! `embedded-io` streams.

use core::convert::Infallible;
use core::{fmt, iter};

use cokern::Cx;
use cokern::poller::Interest;
use embedded_io::{ErrorType, Read, ReadReady, Write, WriteReady};

use super::ParkingError;
use crate::Queue;
use crate::interrupt::indivisible;

/// Makes a device that would spin, such as a HAL's serial port, park the task instead.
///
/// While the device is not ready, it calls `park`. That enables the device's interrupt for the given
/// [`Interest`], and waits for the handler, usually on a [`Signal`](cokern::Signal). It may return early.
///
/// A call that is cancelled or times out has moved no data. `flush` parks until the device can take
/// a byte, and then flushes it, which may spin for as long as the device's own buffer takes.
pub struct Parking<D, F> {
    cx: Cx,
    device: D,
    park: F,
}

impl<D: ErrorType, F: FnMut(&Cx, &mut D, Interest) -> cokern::Result<()>> Parking<D, F> {
    /// Wraps `device`.
    pub fn new(cx: &Cx, device: D, park: F) -> Self {
        Self { cx: cx.clone(), device, park }
    }

    /// Gives the device back.
    pub fn into_inner(self) -> D {
        self.device
    }

    fn when_ready<T>(
        &mut self,
        interest: Interest,
        is_ready: fn(&mut D) -> Result<bool, D::Error>,
        transfer: impl FnOnce(&mut D) -> Result<T, D::Error>,
    ) -> Result<T, ParkingError<D::Error>> {
        self.cx.checkpoint("Parking").map_err(ParkingError::Wait)?;
        while !indivisible(|| is_ready(&mut self.device)).map_err(ParkingError::Device)? {
            (self.park)(&self.cx, &mut self.device, interest).map_err(ParkingError::Wait)?;
        }
        transfer(&mut self.device).map_err(ParkingError::Device)
    }
}

impl<D: fmt::Debug, F> fmt::Debug for Parking<D, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Parking").field("device", &self.device).finish_non_exhaustive()
    }
}

impl<D: ErrorType, F> ErrorType for Parking<D, F> {
    type Error = ParkingError<D::Error>;
}

impl<D, F> Read for Parking<D, F>
where
    D: Read + ReadReady,
    F: FnMut(&Cx, &mut D, Interest) -> cokern::Result<()>,
{
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Self::Error> {
        if buffer.is_empty() {
            return Ok(0);
        }
        self.when_ready(Interest::READABLE, D::read_ready, |device| device.read(buffer))
    }
}

impl<D, F> Write for Parking<D, F>
where
    D: Write + WriteReady,
    F: FnMut(&Cx, &mut D, Interest) -> cokern::Result<()>,
{
    fn write(&mut self, bytes: &[u8]) -> Result<usize, Self::Error> {
        if bytes.is_empty() {
            return Ok(0);
        }
        self.when_ready(Interest::WRITABLE, D::write_ready, |device| device.write(bytes))
    }

    fn flush(&mut self) -> Result<(), Self::Error> {
        self.when_ready(Interest::WRITABLE, D::write_ready, D::flush)
    }
}

/// Reads the bytes that an interrupt puts in a [`Queue`]. A read that is cancelled or times out has
/// taken none.
#[derive(Debug)]
pub struct QueueReader<'a, const N: usize> {
    cx: Cx,
    queue: &'a Queue<u8, N>,
}

impl<'a, const N: usize> QueueReader<'a, N> {
    /// A reader of `queue`.
    pub fn new(cx: &Cx, queue: &'a Queue<u8, N>) -> Self {
        Self { cx: cx.clone(), queue }
    }
}

impl<const N: usize> ErrorType for QueueReader<'_, N> {
    type Error = ParkingError<Infallible>;
}

impl<const N: usize> Read for QueueReader<'_, N> {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Self::Error> {
        let Some((first, rest)) = buffer.split_first_mut() else { return Ok(0) };
        *first = self.queue.pop(&self.cx).map_err(ParkingError::Wait)?;
        let more = rest.iter_mut().zip(iter::from_fn(|| self.queue.try_pop().ok()));
        Ok(1 + more.map(|(place, byte)| *place = byte).count())
    }
}

impl<const N: usize> ReadReady for QueueReader<'_, N> {
    fn read_ready(&mut self) -> Result<bool, Self::Error> {
        Ok(!self.queue.is_empty())
    }
}

//! The error of the adapters, in the terms of each driver trait.

use core::fmt;

use cokern::Error;

/// Why a call failed on a device that parks its task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum ParkingError<E> {
    /// The device failed.
    Device(E),
    /// As [any blocking call](cokern::Cx#errors-of-blocking-calls).
    Wait(Error),
}

impl<E: fmt::Display> fmt::Display for ParkingError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Device(error) => error.fmt(f),
            Self::Wait(error) => error.fmt(f),
        }
    }
}

impl<E: core::error::Error> core::error::Error for ParkingError<E> {}

#[cfg(feature = "embedded-io")]
impl<E: embedded_io::Error> embedded_io::Error for ParkingError<E> {
    fn kind(&self) -> embedded_io::ErrorKind {
        match self {
            Self::Device(error) => error.kind(),
            Self::Wait(Error::TimedOut) => embedded_io::ErrorKind::TimedOut,
            Self::Wait(_) => embedded_io::ErrorKind::Other,
        }
    }
}

#[cfg(feature = "embedded-hal-async")]
impl<E: embedded_hal::i2c::Error> embedded_hal::i2c::Error for ParkingError<E> {
    fn kind(&self) -> embedded_hal::i2c::ErrorKind {
        match self {
            Self::Device(error) => error.kind(),
            Self::Wait(_) => embedded_hal::i2c::ErrorKind::Other,
        }
    }
}

#[cfg(feature = "embedded-hal-async")]
impl<E: embedded_hal::spi::Error> embedded_hal::spi::Error for ParkingError<E> {
    fn kind(&self) -> embedded_hal::spi::ErrorKind {
        match self {
            Self::Device(error) => error.kind(),
            Self::Wait(_) => embedded_hal::spi::ErrorKind::Other,
        }
    }
}

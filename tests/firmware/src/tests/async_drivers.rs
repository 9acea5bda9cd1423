//! Unmodified drivers from crates.io on async buses: async ones in `block_on`, and blocking ones
//! through `Blocking`. Each bus takes a millisecond a byte, and ends its waits from an interrupt.

use core::cell::Cell;
use core::convert::Infallible;

use cokern::{Cx, Error};
use cokern_bare::{Blocking, Delay, ParkingError};
use ds323x::{Ds323x, Rtcc};
use embedded_hal::digital::{self, OutputPin};
use embedded_hal::i2c::{self, NoAcknowledgeSource};
use embedded_hal::spi;
use embedded_hal_bus::spi::ExclusiveDevice;
use heapless::Deque;
use sht4x::{Precision, Sht4x, Sht4xAsync};

use super::embassy::run;
use crate::harness::{MILLISECOND, tests};

async fn transfer(bytes: usize) {
    embassy_time::Timer::after_millis(bytes as u64).await;
}

/// The registers of a real-time clock, and the one that is addressed.
#[derive(Default)]
struct Registers {
    values: [u8; 20],
    next: usize,
}

impl Registers {
    fn advance(&mut self) -> &mut u8 {
        self.next += 1;
        &mut self.values[self.next - 1]
    }
}

const CLOCK: u8 = 0x68;
const THERMOMETER: u8 = 0x44;
/// It holds the clock line for ever.
const STUCK: u8 = 0x10;

/// A bus with a DS3231 and an SHT4x.
#[derive(Default)]
struct I2cBus(Registers);

impl i2c::ErrorType for I2cBus {
    type Error = i2c::ErrorKind;
}

impl embedded_hal_async::i2c::I2c for I2cBus {
    async fn transaction(
        &mut self,
        address: u8,
        operations: &mut [i2c::Operation<'_>],
    ) -> Result<(), Self::Error> {
        for operation in operations {
            transfer(2).await;
            match (address, operation) {
                (CLOCK, i2c::Operation::Write(bytes)) => {
                    self.0.next = bytes[0].into();
                    bytes[1..].iter().for_each(|byte| *self.0.advance() = *byte);
                }
                (CLOCK, i2c::Operation::Read(bytes)) => bytes.fill_with(|| *self.0.advance()),
                (THERMOMETER, i2c::Operation::Write(command)) => assert_eq!(command, &[0xfd]),
                // Two words, each with its checksum.
                (THERMOMETER, i2c::Operation::Read(bytes)) => {
                    bytes.copy_from_slice(&[0xbe, 0xef, 0x92, 0xbe, 0xef, 0x92]);
                }
                (STUCK, _) => transfer(1 << 30).await,
                _ => return Err(i2c::ErrorKind::NoAcknowledge(NoAcknowledgeSource::Address)),
            }
        }
        Ok(())
    }
}

/// What the SHT4x's word `0xbeef` stands for, in whole degrees.
const DEGREES: i32 = 85;

/// A bus with a DS3234.
#[derive(Default)]
struct SpiBus(Registers);

impl spi::ErrorType for SpiBus {
    type Error = Infallible;
}

impl embedded_hal_async::spi::SpiBus for SpiBus {
    async fn read(&mut self, words: &mut [u8]) -> Result<(), Infallible> {
        transfer(words.len()).await;
        words.fill_with(|| *self.0.advance());
        Ok(())
    }

    async fn write(&mut self, words: &[u8]) -> Result<(), Infallible> {
        transfer(words.len()).await;
        self.0.next = usize::from(words[0] & 0x7f);
        words[1..].iter().for_each(|word| *self.0.advance() = *word);
        Ok(())
    }

    async fn transfer(&mut self, read: &mut [u8], write: &[u8]) -> Result<(), Infallible> {
        self.write(&write[..1]).await?;
        self.read(&mut read[1..]).await
    }

    async fn transfer_in_place(&mut self, words: &mut [u8]) -> Result<(), Infallible> {
        let command = [words[0]];
        self.transfer(words, &command).await
    }

    async fn flush(&mut self) -> Result<(), Infallible> {
        Ok(())
    }
}

/// A chip select, which is true while low.
struct Select<'a>(&'a Cell<bool>);

impl digital::ErrorType for Select<'_> {
    type Error = Infallible;
}

impl OutputPin for Select<'_> {
    fn set_low(&mut self) -> Result<(), Infallible> {
        assert!(!self.0.replace(true), "the last transaction was not ended");
        Ok(())
    }

    fn set_high(&mut self) -> Result<(), Infallible> {
        self.0.set(false);
        Ok(())
    }
}

/// A serial port with a URM37 range finder, which sees something at 300 cm.
#[derive(Default)]
struct Port(Deque<u8, 4>);

impl embedded_io::ErrorType for Port {
    type Error = Infallible;
}

impl embedded_io_async::Read for Port {
    async fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Infallible> {
        transfer(if self.0.is_empty() { 1 << 30 } else { 1 }).await;
        buffer[0] = self.0.pop_front().unwrap();
        Ok(1)
    }
}

impl embedded_io_async::Write for Port {
    async fn write(&mut self, bytes: &[u8]) -> Result<usize, Infallible> {
        transfer(bytes.len()).await;
        assert_eq!(bytes, [0x22, 0, 0, 0x22]);
        self.0.extend([0x22, 1, 44, 0x22 + 1 + 44]);
        Ok(bytes.len())
    }

    async fn flush(&mut self) -> Result<(), Infallible> {
        Ok(())
    }
}

/// Runs `calls`, and checks that another task ran throughout.
fn beside_a_ticker(cx: &Cx, calls: impl FnOnce()) {
    let (ticks, start) = (Cell::new(0), cx.now());
    cx.scope(|scope| {
        let ticker = |cx: &Cx| {
            while cx.sleep(MILLISECOND).is_ok() {
                ticks.update(|count| count + 1);
            }
        };
        scope.spawn(ticker).unwrap().detach();
        calls();
        scope.cancel();
    });
    let millis = (cx.now() - start).as_millis();
    assert!(millis >= 4 && ticks.get() >= millis / 2, "{ticks:?} in {millis} ms");
}

tests!(
    fn an_async_i2c_driver_runs_in_block_on() {
        run(|cx| {
            beside_a_ticker(cx, || {
                let (mut sensor, mut delay) =
                    (Sht4xAsync::new(I2cBus::default()), embassy_time::Delay);
                let reading = cx.block_on(sensor.measure(Precision::High, &mut delay)).unwrap();
                assert_eq!(reading.unwrap().temperature_milli_celsius() / 1000, DEGREES);
            });
        });
    }

    fn an_async_serial_driver_runs_in_block_on() {
        run(|cx| {
            beside_a_ticker(cx, || {
                let mut sensor = urm37::uart_async::Urm37UartAsync::new(Port::default());
                assert_eq!(cx.block_on(sensor.read_distance()).unwrap().unwrap(), 300);
            });
        });
    }

    fn blocking_i2c_drivers_park() {
        run(|cx| {
            beside_a_ticker(cx, || {
                let mut bus = Blocking::new(cx, I2cBus::default());
                let reading = Sht4x::new(&mut bus).measure(Precision::High, &mut Delay::new(cx));
                assert_eq!(reading.unwrap().temperature_milli_celsius() / 1000, DEGREES);
                let mut clock = Ds323x::new_ds3231(&mut bus);
                assert_eq!(clock.set_minutes(42).and_then(|()| clock.minutes()).unwrap(), 42);
                assert_eq!(bus.into_inner().0.values[1], 0x42);
            });
        });
    }

    fn a_blocking_spi_driver_parks_on_a_device_and_on_a_bus() {
        fn set_and_get(device: impl spi::SpiDevice) {
            let mut clock = Ds323x::new_ds3234(device);
            assert_eq!(clock.set_minutes(42).and_then(|()| clock.minutes()).unwrap(), 42);
        }
        run(|cx| {
            let selected = Cell::new(false);
            let Ok(device) =
                ExclusiveDevice::new(SpiBus::default(), Select(&selected), embassy_time::Delay);
            beside_a_ticker(cx, || set_and_get(Blocking::new(cx, device)));
            let bus = Blocking::new(cx, SpiBus::default());
            let Ok(device) = ExclusiveDevice::new(bus, Select(&selected), Delay::new(cx));
            beside_a_ticker(cx, || set_and_get(device));
        });
    }

    fn a_blocking_serial_driver_parks() {
        run(|cx| {
            beside_a_ticker(cx, || {
                let mut sensor = urm37::uart::Urm37Uart::new(Blocking::new(cx, Port::default()));
                assert_eq!(sensor.read_distance().unwrap(), 300);
            });
        });
    }

    fn a_timeout_lets_an_spi_transaction_finish_and_refuses_the_next() {
        use spi::SpiDevice;
        run(|cx| {
            let selected = Cell::new(false);
            let Ok(device) =
                ExclusiveDevice::new(SpiBus::default(), Select(&selected), embassy_time::Delay);
            let mut device = Blocking::new(cx, device);
            let writes = cx.timeout(2 * MILLISECOND, || {
                Ok::<_, Error>([(); 2].map(|()| device.write(&[0x80; 9])))
            });
            assert_eq!(writes, Ok([Ok(()), Err(ParkingError::Wait(Error::Cancelled))]));
            assert!(!selected.get() && device.get_mut().bus().0.values[7] == 0x80);
        });
    }

    fn a_stuck_i2c_target_and_a_silent_port_time_out_and_bus_errors_keep_their_kind() {
        use embedded_io::Read;
        use i2c::{Error as _, I2c};
        run(|cx| {
            let mut bus = Blocking::new(cx, I2cBus::default());
            assert!(cx.time_limit(9 * MILLISECOND, || bus.write(STUCK, &[0])).is_err());
            let refused = i2c::ErrorKind::NoAcknowledge(NoAcknowledgeSource::Address);
            assert_eq!(bus.write(0x11, &[0]).unwrap_err().kind(), refused);
            let mut port = Blocking::new(cx, Port::default());
            assert!(cx.time_limit(9 * MILLISECOND, || port.read(&mut [0])).is_err());
        });
    }
);

//! An unmodified driver from crates.io, and the adapters that it runs on.

use core::cell::Cell;
use core::convert::Infallible;

use cokern::{Cx, Error, Signal};
use cokern_bare::{Delay, Parking, ParkingError, Queue, QueueReader};
use embedded_hal::delay::DelayNs;
use embedded_io::{ErrorType, Read, ReadReady, Write, WriteReady};
use sds011::{Config, SDS011};

use crate::board;
use crate::harness::{KERNEL, MILLISECOND, Poller, builder, run, tests};

static SENT: Queue<u8, 1> = Queue::new();
static RECEIVED: Queue<u8, 16> = Queue::new();
static CHANGED: Signal = Signal::new();

/// A serial port as a HAL has it. It panics where that would spin.
struct Port;

impl ErrorType for Port {
    type Error = Infallible;
}

impl ReadReady for Port {
    fn read_ready(&mut self) -> Result<bool, Infallible> {
        Ok(!RECEIVED.is_empty())
    }
}

impl Read for Port {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Infallible> {
        buffer[0] = RECEIVED.try_pop().unwrap();
        Ok(1)
    }
}

impl WriteReady for Port {
    fn write_ready(&mut self) -> Result<bool, Infallible> {
        Ok(SENT.is_empty())
    }
}

impl Write for Port {
    fn write(&mut self, bytes: &[u8]) -> Result<usize, Infallible> {
        SENT.try_push(bytes[0]).unwrap();
        Ok(1)
    }

    fn flush(&mut self) -> Result<(), Infallible> {
        Ok(())
    }
}

/// The far end of the port: a dust sensor that takes a byte a millisecond, in an interrupt.
fn sensor() {
    static COMMAND: Queue<u8, 19> = Queue::new();
    if let Ok(byte) = SENT.try_pop() {
        COMMAND.try_push(byte).unwrap();
    }
    if COMMAND.len() == 19 {
        let [_, _, command, set, mode, ..] = [(); 19].map(|()| COMMAND.try_pop().unwrap());
        let [kind, data @ ..] = match command {
            4 => [0xc0, 123, 0, 0xc8, 1, 0xbe, 0xef],
            _ => [0xc5, command, set, mode, 0, 0xbe, 0xef],
        };
        let sum = data.into_iter().fold(0, u8::wrapping_add);
        for byte in [0xaa, kind].into_iter().chain(data).chain([sum, 0xab]) {
            RECEIVED.try_push(byte).unwrap();
        }
    }
    CHANGED.raise();
    board::interrupt_after(1_000_000, sensor);
}

fn port(cx: &Cx) -> impl Read<Error = ParkingError<Infallible>> + Write + use<> {
    Parking::new(cx, Port, |cx, _, _| CHANGED.wait(cx))
}

tests!(
    fn a_driver_from_crates_io_measures_while_another_task_runs() {
        run(|cx| {
            let (ticks, start) = (Cell::new(0), cx.now());
            sensor();
            cx.scope(|scope| {
                let ticker = |cx: &Cx| {
                    while cx.sleep(20 * MILLISECOND).is_ok() {
                        ticks.update(|n| n + 1)
                    }
                };
                scope.spawn(ticker).unwrap().detach();
                let (mut delay, config) =
                    (Delay::new(cx), Config::default().set_measure_delay(1_000));
                let mut driver = SDS011::new(port(cx), config).init(&mut delay).unwrap();
                let dust = driver.measure(&mut delay).unwrap();
                assert_eq!((driver.id(), dust.pm25(), dust.pm10()), (0xbeef, 123, 456));
                scope.cancel();
            });
            assert!(cx.now() - start > 2_000 * MILLISECOND && ticks.get() > 80, "{ticks:?}");
        });
    }

    fn a_parked_read_times_out_and_loses_nothing() {
        run(|cx| {
            let mut byte = [0];
            let read = cx.timeout(MILLISECOND, || match port(cx).read(&mut byte) {
                Err(ParkingError::Wait(error)) => Err(error),
                other => panic!("{other:?}"),
            });
            assert_eq!(read, Err::<(), _>(Error::TimedOut));
            RECEIVED.try_push(7).unwrap();
            assert_eq!(
                (port(cx).read(&mut []), port(cx).read(&mut byte), byte),
                (Ok(0), Ok(1), [7])
            );
        });
    }

    fn a_queue_reader_parks_for_one_byte_and_takes_no_more_than_fits() {
        run(|cx| {
            board::interrupt_after(9_000_000, || {
                (1..=5).for_each(|byte| RECEIVED.try_push(byte).unwrap())
            });
            let (mut reader, mut bytes) = (QueueReader::new(cx, &RECEIVED), [0; 3]);
            assert_eq!((reader.read(&mut bytes), bytes), (Ok(3), [1, 2, 3]));
            assert_eq!((reader.read(&mut bytes), bytes), (Ok(2), [4, 5, 3]));
        });
    }

    fn cancellation_does_not_shorten_a_delay() {
        run(|cx| {
            let (start, task) = (cx.now(), cx.spawn(|cx| Delay::new(cx).delay_ms(70)).unwrap());
            task.cancel();
            task.join(cx).unwrap();
            assert!(cx.now() - start >= 70 * MILLISECOND);
        });
    }

    fn a_delay_works_outside_a_task_with_interrupts_masked() {
        let kernel = builder(Poller::new(board::timer())).build_in(&KERNEL).unwrap();
        let start = kernel.cx().now();
        critical_section::with(|_| Delay::new(kernel.cx()).delay_us(30_000));
        assert!(kernel.cx().now() - start >= 30 * MILLISECOND);
    }
);

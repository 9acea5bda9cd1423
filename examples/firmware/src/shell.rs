//! The shell: plain blocking code.

use core::sync::atomic::Ordering;
use core::time::Duration;

use cokern::{Cx, Error, Result};
use heapless::String;

use crate::board::Serial;
use crate::{BLINK_MILLIS, BLINKS};

const HELP: &str = "\
blink MILLIS  set how long the LED stays on, and off
sleep MILLIS  wait, while the LED goes on blinking
status        show the time and the number of blinks
tasks         list the tasks and their stacks
exit          stop the emulator
";

const LONGEST_LINE: usize = 64;

pub fn run(cx: &Cx) -> Result<()> {
    let mut serial = Serial(cx);
    writeln!(serial, "cokern shell: type `help`")?;
    loop {
        write!(serial, "> ")?;
        match read_line(&mut serial) {
            Ok(line) if line.trim() == "exit" => return Ok(()),
            Ok(line) => execute(cx, &mut serial, line.trim())?,
            Err(Error::Full) => writeln!(serial, "a line has at most {LONGEST_LINE} characters")?,
            Err(error) => return Err(error),
        }
    }
}

fn execute(cx: &Cx, serial: &mut Serial, line: &str) -> Result<()> {
    let (command, argument) = line.split_once(' ').unwrap_or((line, ""));
    match (command, argument.trim().parse::<u32>()) {
        ("", _) => {}
        ("blink", Ok(millis @ 1..)) => BLINK_MILLIS.store(millis, Ordering::Relaxed),
        ("sleep", Ok(millis @ 1..)) => cx.sleep(Duration::from_millis(millis.into()))?,
        ("blink" | "sleep", _) => {
            writeln!(serial, "{command} takes a positive number of milliseconds")?
        }
        ("status", _) => {
            writeln!(serial, "up {:.3?}, {} blinks", cx.now(), BLINKS.load(Ordering::Relaxed))?;
        }
        ("tasks", _) => write!(serial, "{}", cx.dump())?,
        ("help", _) => write!(serial, "{HELP}")?,
        _ => writeln!(serial, "unknown command `{command}`: type `help`")?,
    }
    Ok(())
}

/// Reads and echoes a line of printable ASCII. One that is too long is read to its end, and refused.
fn read_line(serial: &mut Serial) -> Result<String<LONGEST_LINE>> {
    let (mut line, mut excess) = (String::new(), 0_usize);
    loop {
        match serial.read_byte()? {
            b'\r' | b'\n' => break,
            // Backspace and delete.
            8 | 127 if !line.is_empty() => {
                match excess {
                    0 => drop(line.pop()),
                    _ => excess -= 1,
                }
                write!(serial, "\x08 \x08")?;
            }
            byte @ b' '..=b'~' => {
                excess = excess.saturating_add(line.push(byte.into()).is_err().into());
                serial.write_byte(byte)?;
            }
            _ => {}
        }
    }
    writeln!(serial)?;
    if excess == 0 { Ok(line) } else { Err(Error::Full) }
}

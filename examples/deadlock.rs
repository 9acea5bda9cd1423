//! Two tasks take two locks in opposite order. The kernel says who waits for whom, and where.

use std::error::Error;
use std::rc::Rc;

use cokern::sync::{Barrier, Mutex};
use cokern::{Cx, Failure, Kernel};
use cokern_polling::Polling;

fn main() -> Result<(), Box<dyn Error>> {
    let mut kernel = Kernel::new(Polling::new()?);
    let bank = Rc::new(Bank { accounts: [100, 100].map(Mutex::new), halfway: Barrier::new(2) });
    for (name, from, to) in [("left", 0, 1), ("right", 1, 0)] {
        let bank = Rc::clone(&bank);
        kernel.task().name(name).spawn(move |cx| bank.transfer(cx, from, to))?.detach();
    }
    match kernel.run() {
        Err(Failure::Deadlock(report)) => println!("{report}"),
        other => return Err(format!("expected a deadlock, not {other:?}").into()),
    }
    // Dropping the kernel cancels both tasks, which unlock and end.
    Ok(())
}

struct Bank {
    accounts: [Mutex<u32>; 2],
    /// Makes the unlucky order certain.
    halfway: Barrier,
}

impl Bank {
    fn transfer(&self, cx: &Cx, from: usize, to: usize) -> cokern::Result<()> {
        let mut from = self.accounts[from].lock(cx)?;
        self.halfway.wait(cx)?;
        let mut to = self.accounts[to].lock(cx)?;
        *from -= 10;
        *to += 10;
        Ok(())
    }
}

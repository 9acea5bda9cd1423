//! cokern's TCP and UDP sockets, over smoltcp.
//!
//! Make a [`Network`] from a smoltcp interface, its device, and a set of sockets with their
//! buffers. Give it to [`Tickless::network`](crate::Tickless::network), and call [`Network::run`]
//! in a task. `cokern::net` then works as on any backend, within these limits:
//!
//! - A connection takes one TCP socket of the set, from its first packet to its last. Listeners
//!   share the idle ones; with none left, a peer is refused and `connect` fails with
//!   [`Error::Full`].
//! - A peer that owes an answer for two minutes is given up, which reads as a reset. So is one that
//!   takes nothing from a closed stream for that long.
//! - Sending a datagram blocks until the device has it. One that cannot leave in three seconds, as
//!   when its neighbour is absent, fails with [`Error::HostUnreachable`]; after a `try_send_to`, the
//!   socket's next send does. A send that fails, is cancelled or times out has sent nothing.
//! - Datagrams are not fragmented: one that exceeds the MTU or the socket's buffer fails with
//!   [`Error::InvalidInput`]. Broadcasts are sent whether or not `set_broadcast` was called.
//! - smoltcp asks for one neighbour a second. So a connection that is trying to reach an absent one
//!   can keep others from being found until it ends: give `connect` a timeout, and drop a stream
//!   that has failed.
//! - Port sharing, `only_v6`, multicast, buffer sizes and host names are unsupported. An unspecified
//!   address stands for both IP versions.

mod deadlines;
mod egress;
mod ingress;
mod options;
mod sockets;
mod table;

use core::cell::RefCell;
use core::fmt;

use cokern::kernel::{Wait, WaitQueue};
use cokern::{Cx, Error, Instant, Result, Signal, probe_stack};
use smoltcp::iface::{Interface, SocketSet};
use smoltcp::phy::Device;

use table::Table;

/// The stack that [`Network::run`] probes. smoltcp has frames of up to 1.3 KiB and no place to probe
/// between them, so this reaches to the end of the deepest. That is below an idle interface.
const RUN_STACK: usize = 4096 + size_of::<Interface>();

/// A smoltcp interface, with up to `N` of its sockets and `N` listeners.
pub struct Network<const N: usize> {
    /// Never borrowed across a park.
    table: RefCell<Table<N>>,
    activity: &'static Signal,
    /// Tasks in a socket call or a select. All of them are woken, and retry, after each `poll_once`.
    waiters: WaitQueue,
}

impl<const N: usize> Network<N> {
    /// Takes charge of the TCP and UDP sockets in `sockets` that are not open. Any others, such as
    /// a DHCP client, are served too, and are reached through [`with`](Self::with).
    ///
    /// The device's interrupt must raise `activity` when it has a packet, or room for one again.
    ///
    /// # Errors
    /// [`Error::Full`] if there are more than `N` such sockets.
    #[inline(always)]
    pub fn new(
        interface: Interface,
        sockets: SocketSet<'static>,
        activity: &'static Signal,
    ) -> Result<Self> {
        probe_stack(size_of::<Self>() + 128);
        let table = RefCell::new(Table::new(interface, sockets)?);
        Ok(Self { table, activity, waiters: WaitQueue::new() })
    }

    /// Moves packets between `device` and the sockets until the task is cancelled. It sleeps while
    /// there is nothing to do. Sockets make progress only while a task is in here.
    ///
    /// It first probes the stack that smoltcp needs, so a task with less overflows at once, and not at
    /// some rare packet. `measure_stack` counts that.
    ///
    /// # Errors
    /// It returns only with the error of [a blocking call](Cx#errors-of-blocking-calls).
    #[inline(always)]
    pub fn run(&self, cx: &Cx, device: &mut impl Device) -> Result<()> {
        probe_stack(RUN_STACK);
        self.serve(cx, device)
    }

    #[inline(never)]
    fn serve(&self, cx: &Cx, device: &mut impl Device) -> Result<()> {
        self.table.borrow_mut().mtu = Some(device.capabilities().ip_mtu());
        loop {
            let next = self.poll_once(cx.now(), device);
            self.waiters.notify_all();
            match next.map(|next| cx.timeout_at(next, || self.activity.wait(cx))) {
                // Yield after each packet, so that its reader keeps up and a flood starves no task.
                None => cx.yield_now()?,
                Some(Ok(()) | Err(Error::TimedOut)) => {}
                Some(error) => return error,
            }
        }
    }

    /// Lends out the interface and the sockets, say to change an address.
    ///
    /// # Panics
    /// This or a later call may panic if `f` blocks, uses `cokern::net`, or touches the sockets that
    /// the network has taken.
    pub fn with<T>(&self, f: impl FnOnce(&mut Interface, &mut SocketSet<'static>) -> T) -> T {
        self.activity.raise();
        let table = &mut *self.table.borrow_mut();
        f(&mut table.interface, &mut table.sockets)
    }

    /// Sends what is queued and receives at most one packet. Returns `None` if a packet moved, and
    /// otherwise the time at which to poll again.
    fn poll_once<D: Device>(&self, now: Instant, device: &mut D) -> Option<Instant> {
        let table = &mut *self.table.borrow_mut();
        let stamp = smoltcp::time::Instant::from_micros((now.as_nanos() / 1000) as i64);
        table.interface.poll_maintenance(stamp);
        table.apply_deadlines(now);
        table.drop_given_up::<D>(stamp);
        let sent = table.send_packets(stamp, device);
        table.note_sent::<D>(stamp);
        table.recycle(now);
        let received = table.receive_packet(stamp, device);
        if sent || received {
            return None;
        }
        let due = match table.next_due::<D>(stamp) {
            // A packet is due but could not be sent. Retry soon: the device may have no interrupt
            // for "room to send".
            Some(due) if due <= stamp => now + core::time::Duration::from_millis(1),
            Some(due) => Instant::from_nanos((due.total_micros() as u64).saturating_mul(1000)),
            None => Instant::NEVER,
        };
        Some(due.min(table.next_deadline(now)))
    }

    /// Runs `f` and, if it succeeds, wakes [`run`](Self::run), which may now have packets to send.
    fn change<T>(&self, f: impl FnOnce(&mut Table<N>) -> Result<T>) -> Result<T> {
        f(&mut self.table.borrow_mut()).inspect(|_| self.activity.raise())
    }

    /// Repeats `attempt` until it gives something other than [`Error::WouldBlock`].
    fn retry<T>(
        &self,
        cx: &Cx,
        wait: &Wait<'_>,
        mut attempt: impl FnMut(&mut Table<N>) -> Result<T>,
    ) -> Result<T> {
        let mut waited = Ok(());
        loop {
            match self.change(&mut attempt) {
                Err(Error::WouldBlock) => waited?,
                outcome => return outcome,
            }
            waited = self.waiters.wait(cx, wait);
        }
    }
}

impl<const N: usize> fmt::Debug for Network<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Network").finish_non_exhaustive()
    }
}

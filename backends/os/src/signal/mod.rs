//! Waiting for signals of the system.

mod kind;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod relay;
#[cfg(unix)]
mod semaphore;
mod subscribers;

use std::collections::BTreeSet;
use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use cokern::machine::{SignalHandler, simulated_caller};
use cokern::select::Case;
use cokern::select::arms::{Exchange, RecvArm, SignalArm};
use cokern::{Cx, Error, Result};

pub use self::kind::SignalKind;
use self::relay::Subscription;
use crate::sync::{self, Caller, Receiver};

/// Catches some signals for as long as it exists. Each one hears every signal of its kinds.
///
/// When the last that catches a kind is dropped, that gets its earlier handling back. A signal that
/// every thread of the program blocks is never caught. On a simulated host it catches the signals that
/// the test sends, and no real ones.
///
/// ```no_run
/// use cokern_os::{SignalKind, Signals};
///
/// # fn main_task(cx: &cokern::Cx) -> cokern::Result<()> {
/// let signals = Signals::new([SignalKind::hangup(), SignalKind::terminate()])?;
/// while signals.wait(cx)? == SignalKind::hangup() {
///     println!("reloading");
/// }
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Signals(Listener<SignalKind>);

impl Signals {
    /// Starts catching. A signal from now on is kept until it is waited for, and others of its kind
    /// merge with it meanwhile.
    ///
    /// # Errors
    /// [`Error::UncatchableSignal`]; [`Error::InvalidInput`] if `kinds` is empty; or
    /// [`Error::TooManyThreads`]. It then catches nothing.
    pub fn new(kinds: impl IntoIterator<Item = SignalKind>) -> Result<Self> {
        Listener::new(kinds.into_iter().map(|kind| (kind, kind)).collect(), 1).map(Self)
    }

    /// Blocks until a signal has come, and returns its kind.
    ///
    /// # Errors
    /// As [any blocking call](Caller#errors-of-blocking-calls). A signal is kept for the next wait.
    #[track_caller]
    pub fn wait<'c>(&self, caller: impl Into<Caller<'c>>) -> Result<SignalKind> {
        self.0.receiver.recv(caller)
    }

    /// Takes a signal if one has come.
    ///
    /// # Errors
    /// [`Error::WouldBlock`] if none has.
    pub fn try_wait(&self) -> Result<SignalKind> {
        self.0.receiver.try_recv()
    }
}

/// A request to stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StopSignal {
    /// `SIGINT`, which Ctrl-C sends.
    Interrupt,
    /// `SIGTERM`, which `kill` and service managers send. On Windows it is Ctrl-Break, closing the console or
    /// shutting down; after the last two, the process has about five seconds left.
    Terminate,
}

impl StopSignal {
    fn kind(self) -> SignalKind {
        match self {
            Self::Interrupt => SignalKind::interrupt(),
            Self::Terminate => SignalKind::terminate(),
        }
    }
}

impl fmt::Display for StopSignal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.kind().fmt(f)
    }
}

/// Catches `SIGINT` and `SIGTERM` for as long as it exists. Each one hears every signal.
///
/// When the last is dropped, the signals get their earlier handling back. So drop it after the
/// first signal, and a second Ctrl-C ends a slow shutdown. For others, see [`Signals`].
///
/// ```no_run
/// # fn main_task(cx: &cokern::Cx) -> cokern::Result<()> {
/// let signal = cokern_os::StopSignals::new()?.wait(cx)?;
/// println!("stopping on {signal}");
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct StopSignals(Listener<StopSignal>);

impl StopSignals {
    /// Starts catching. A signal from now on is kept until it is waited for.
    ///
    /// # Errors
    /// [`Error::TooManyThreads`].
    pub fn new() -> Result<Self> {
        let caught = [StopSignal::Interrupt, StopSignal::Terminate].map(|it| (it.kind(), it));
        // Two of a kind are kept, since a second Ctrl-C often means "now".
        Listener::new(caught.into(), 2).map(Self)
    }

    /// Blocks until a signal has come. Several in quick succession may count as one.
    ///
    /// # Errors
    /// As [any blocking call](Caller#errors-of-blocking-calls). A signal is kept for the next wait.
    #[track_caller]
    pub fn wait<'c>(&self, caller: impl Into<Caller<'c>>) -> Result<StopSignal> {
        self.0.receiver.recv(caller)
    }
}

/// A channel that gets a message for each signal.
#[derive(Debug)]
struct Listener<T> {
    receiver: Receiver<T>,
    _catcher: Catcher,
}

/// Keeps the signals caught.
#[expect(dead_code, reason = "each is held only to be dropped")]
enum Catcher {
    System(Subscription),
    Simulated(Arc<SignalHandler>),
}

// A simulated handler only sends to the listener's channel, as the system's does.
impl UnwindSafe for Catcher {}
impl RefUnwindSafe for Catcher {}

impl fmt::Debug for Catcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Catcher").finish_non_exhaustive()
    }
}

impl<T: Copy + PartialEq + Send + Sync + 'static> Listener<T> {
    /// The limit is for each kind, so that a flood of one cannot crowd out another.
    fn new(messages: Vec<(SignalKind, T)>, most_kept: usize) -> Result<Self> {
        if messages.is_empty() {
            return Err(Error::InvalidInput);
        }
        let (sender, receiver) = sync::unbounded();
        let kinds = BTreeSet::from_iter(messages.iter().map(|&(kind, _)| kind));
        if !kinds.iter().all(|kind| kind.can_be_caught()) {
            return Err(Error::UncatchableSignal);
        }
        let deliver = move |kind| {
            if let Some(&(_, message)) = messages.iter().find(|caught| caught.0 == kind)
                && sender.count(&message) < most_kept
            {
                _ = sender.try_send(message);
            }
        };
        let caller = simulated_caller();
        let catcher = match caller.as_ref().and_then(Cx::process) {
            Some(process) => {
                let handler: Arc<SignalHandler> = Arc::new(move |number| {
                    kinds.get(&SignalKind::from_raw(number)).map(|kind| deliver(*kind)).is_some()
                });
                process.catch_signals(Arc::downgrade(&handler));
                Catcher::Simulated(handler)
            }
            None => Catcher::System(Subscription::new(kinds, Box::new(deliver))?),
        };
        Ok(Self { receiver, _catcher: catcher })
    }
}

macro_rules! selectable {
    ($signals:ty, $value:ty, $($arm:ty),*) => {$(
        impl Exchange<$arm> for $signals {
            type Value = $value;
            type Output = Result<$value>;

            fn case<'a>(&'a self, slot: &'a mut Option<$value>) -> Case<'a> {
                Case::recv(&self.0.receiver, slot)
            }
        }
    )*};
}

// `Case::signal` has no slot for the kind, so a list that is made at run time uses `Case::recv`.
selectable!(Signals, SignalKind, SignalArm, RecvArm);
selectable!(StopSignals, StopSignal, SignalArm, RecvArm);

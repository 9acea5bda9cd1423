//! The first pass of a select over its cases. What it finds lets the later steps skip kinds of case
//! that are not there.

use super::case::{Case, Kind, KindOf};
use crate::base::{Error, Instant, Result};
use crate::kernel::Cx;
use crate::net::WakeOrigin;

pub(super) struct Survey {
    /// The earliest of the cases' deadlines.
    pub(super) deadline: Instant,
    /// When a socket wants to be asked again.
    pub(super) ask_again: Instant,
    pub(super) otherwise: Option<usize>,
    pub(super) has_signals: bool,
    pub(super) has_events: bool,
    pub(super) has_sockets: bool,
    /// That of the signals and the sockets.
    pub(super) origin: WakeOrigin,
}

/// Asks the sockets again, for a select that will not wait.
#[inline(never)]
pub(super) fn refresh_sockets(cx: &Cx, cases: &mut [Case<'_>]) -> Result<()> {
    Survey::of(cx, cases, |_, case| case.kind, true).map(drop)
}

impl Survey {
    /// It also discards the waiters of an earlier wait, and asks each socket whether it is ready: that
    /// is user code, so it has to come before the look at the other cases. `fresh` is as for
    /// [`Sockets::readiness`](crate::net::Sockets::readiness).
    #[cfg_attr(not(any(bare_metal, debug_assertions)), inline(always))]
    pub(super) fn of<'a>(
        cx: &Cx,
        cases: &mut [Case<'a>],
        kind_of: impl KindOf<'a>,
        fresh: bool,
    ) -> Result<Self> {
        let mut survey = Self {
            deadline: Instant::NEVER,
            ask_again: Instant::NEVER,
            otherwise: None,
            has_signals: false,
            has_events: false,
            has_sockets: false,
            origin: WakeOrigin::empty(),
        };
        for (index, case) in cases.iter_mut().enumerate() {
            case.enlisted.clear();
            match kind_of(index, case) {
                Kind::Local(_) => {}
                Kind::Signal(_) => {
                    survey.has_signals = true;
                    survey.origin |= WakeOrigin::EXTERNAL;
                }
                Kind::Event(_) => survey.has_events = true,
                Kind::Socket(socket, _) if socket.cx() != cx => return Err(Error::WrongContext),
                Kind::Socket(socket, direction) => {
                    let readiness = socket.readiness(direction, fresh)?;
                    survey.has_sockets = true;
                    survey.origin |= readiness.origin();
                    survey.ask_again = survey.ask_again.min(readiness.deadline());
                    case.readiness = Some(readiness);
                }
                Kind::Deadline(deadline) => survey.deadline = survey.deadline.min(deadline),
                Kind::Otherwise => _ = survey.otherwise.get_or_insert(index),
            }
        }
        Ok(survey)
    }
}

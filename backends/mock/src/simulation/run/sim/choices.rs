//! The test's own choices and notes.

use std::fmt;
use std::ops::Range;
use std::panic::Location;

use super::Sim;
use crate::simulation::choice::Kind;
use crate::simulation::settings::Odds;
use crate::simulation::trace::Role;
use crate::simulation::world::{By, World};

/// Choices and notes.
impl Sim {
    /// A number in `range`, from the seed. Shrinking moves it towards the start.
    ///
    /// # Panics
    /// If the range is empty.
    #[track_caller]
    pub fn random(&self, range: Range<u64>) -> u64 {
        assert!(!range.is_empty(), "cannot choose from the empty range {range:?}");
        let most = range.end - range.start - 1;
        let value = range.start + self.0.world.draw(Kind::Test, most, |rng| rng.up_to(most));
        let by = By::Caller(Some(Location::caller()));
        self.0.world.event("random", by, |step| {
            step.describe(value);
            // The lowest value is the one that shrinking leaves where the value does not matter.
            if value == range.start {
                step.role = Role::Call;
            }
        });
        value
    }

    /// One of `options`, from the seed. Shrinking moves it towards the first.
    ///
    /// # Panics
    /// If there is none.
    #[track_caller]
    pub fn choose<'a, T>(&self, options: &'a [T]) -> &'a T {
        &options[self.random(0..options.len() as u64) as usize]
    }

    /// True with this probability, from the seed. Shrinking moves it towards false.
    ///
    /// # Panics
    /// Unless the probability is from 0 to 1.
    #[track_caller]
    pub fn chance(&self, probability: f64) -> bool {
        let odds = Odds::new(probability);
        let most = u64::from(odds != Odds::NEVER && odds != Odds::ALWAYS);
        let drawn = self.0.world.draw(Kind::Test, most, |rng| rng.happens(odds).into());
        let happens = drawn > 0 || odds == Odds::ALWAYS;
        if happens {
            self.0
                .world
                .event("chance", By::Caller(Some(Location::caller())), |step| step.describe(true));
        }
        happens
    }

    /// Adds a line to the trace. The text is made only in the few runs that are traced.
    #[track_caller]
    pub fn note(&self, text: impl fmt::Display) {
        note(&self.0.world, "note", By::Caller(Some(Location::caller())), text);
    }
}

/// Records a user's text, which may run the user's code.
pub(super) fn note(world: &World, operation: &'static str, by: By<'_>, text: impl fmt::Display) {
    let is_traced = world.state.borrow().journal.is_some();
    let text = if is_traced { text.to_string() } else { String::new() };
    world.event(operation, by, |step| step.quote(text));
}

//! Every run within a bound, depth first.

use crate::simulation::choice::{Choice, Kind, Script, script_of};

/// The value to try after this one, if any.
fn next_value(choice: &Choice) -> Option<u64> {
    match choice.key.kind {
        // A fault has too many values to try, so try only the most disruptive: one byte, or the
        // maximum.
        Kind::ShortIo | Kind::Listing => (choice.value == 0).then_some(1),
        Kind::Salt | Kind::Version1 => None,
        Kind::Survival => (choice.value < choice.most).then(|| choice.value + 1),
        kind if kind.is_fault() => (choice.value == 0).then_some(choice.most),
        _ => (choice.value < choice.most).then(|| choice.value + 1),
    }
}

/// Whether changing it does not count against the bound.
fn is_free(choice: &Choice) -> bool {
    matches!(choice.key.kind, Kind::Test | Kind::Tie)
}

/// The script that follows the run which made `choices`, unless that was the last.
pub(super) fn next_script(mut choices: &[Choice], bound: u8) -> Option<Script> {
    let costs = |choice: &Choice| choice.value > 0 && !is_free(choice);
    let mut spent = choices.iter().filter(|choice| costs(choice)).count();
    loop {
        let last = choices.split_off_last()?;
        spent -= usize::from(costs(last));
        if let Some(value) = next_value(last).filter(|_| is_free(last) || spent < bound.into()) {
            let mut script = script_of(choices);
            script.insert(last.key, value);
            return Some(script);
        }
    }
}

//! Choosing the lines of a report from a long trace.

use std::collections::BTreeMap;

use super::{Role, Step, Trace};

/// A table has this many lines, unless its causes need more.
const USUAL_LINES: usize = 25;
/// However many causes there are, this many of the last other lines are shown.
const FEWEST_OTHERS: usize = 10;
/// Past this many causes, those that repeat are thinned out.
const MOST_CAUSES: usize = 60;

impl Step {
    /// Whether it is a fault, a note, a failure or a reordering.
    fn is_cause(&self) -> bool {
        self.role == Role::Notable || self.reordered
    }
}

impl Trace {
    /// The steps for a report: the causes, and the end of the run. If they come from
    /// [`Trace::condensed`], it also returns how many of those were left out.
    pub(crate) fn excerpt(&self) -> (Vec<Step>, Option<usize>) {
        let worth_a_line =
            || self.steps.iter().filter(|step| step.role != Role::Quiet || step.reordered);
        if worth_a_line().count() <= USUAL_LINES {
            return (worth_a_line().cloned().collect(), None);
        }
        let lines = self.condensed();
        let mut shown = causes_to_show(&lines);
        let others = USUAL_LINES.saturating_sub(shown.iter().filter(|shown| **shown).count());
        let last_hidden = shown.iter_mut().rev().filter(|shown| !**shown);
        last_hidden.take(others.max(FEWEST_OTHERS)).for_each(|shown| *shown = true);
        let left_out = shown.iter().filter(|shown| !**shown).count();
        let kept = lines.into_iter().zip(shown).filter_map(|(step, shown)| shown.then_some(step));
        (kept.collect(), Some(left_out))
    }

    /// The notable steps, and the last call of each turn.
    fn condensed(&self) -> Vec<Step> {
        let mut kept = Vec::new();
        for turn in self.steps.chunk_by(|a, b| a.turn == b.turn) {
            let has_acted = |step: &Step| match step.role {
                Role::Edge | Role::Quiet => false,
                Role::Effect => true,
                Role::Call | Role::Notable => !step.waits,
            };
            let reordered = turn.iter().any(|step| step.reordered);
            let last = turn.iter().rposition(has_acted).or(reordered.then_some(turn.len() - 1));
            let first = kept.len();
            for (index, step) in turn.iter().enumerate() {
                if step.role == Role::Notable || Some(index) == last {
                    kept.push(step.clone());
                }
            }
            if let Some(step) = kept.get_mut(first) {
                step.reordered |= reordered;
            }
        }
        kept
    }
}

/// For each line, whether it is a cause that is shown. If there are too many, each sort of cause keeps
/// its first and its last few, so that one which repeats cannot crowd out a rare one.
fn causes_to_show(lines: &[Step]) -> Vec<bool> {
    let mut sorts = BTreeMap::<_, Vec<usize>>::new();
    for (index, step) in lines.iter().enumerate().filter(|(_, step)| step.is_cause()) {
        sorts.entry((step.operation, &step.location, step.reordered)).or_default().push(index);
    }
    let total = |each: usize| sorts.values().map(|sort| sort.len().min(each)).sum::<usize>();
    let each = (2..=MOST_CAUSES).rfind(|each| total(*each) <= MOST_CAUSES).unwrap_or(2);
    let mut shown = vec![false; lines.len()];
    for sort in sorts.values() {
        let last_few = &sort[sort.len().saturating_sub(each - 1)..];
        [sort[0]].iter().chain(last_few).for_each(|index| shown[*index] = true);
    }
    shown
}

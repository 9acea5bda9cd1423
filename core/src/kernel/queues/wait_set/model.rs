//! The wait set against a plain list, for the property test and the fuzzer.

#![allow(unsafe_code)]

use alloc::vec::Vec;

use super::*;

fn union(model: &[(&Entry<usize>, u64)], source: Source) -> Interest {
    model
        .iter()
        .filter(|(entry, _)| entry.source == source)
        .map(|(entry, _)| entry.interest)
        .collect()
}

/// Panics unless the set behaves like the list.
///
/// A step is an action below 4, a source, an interest from 1 to 7 and a pick.
pub fn check_wait_set(steps: &[(u8, u64, u8, usize)]) {
    let entries: Vec<_> = (steps.iter().enumerate())
        .map(|(index, step)| Entry {
            owner: Some(index).into(),
            ..Entry::new(Source(step.1), Interest::from_bits_truncate(step.2))
        })
        .collect();
    let mut set = WaitSet::new();
    let mut model = Vec::new();
    let mut watches: Vec<Watch> = Vec::new();
    for (entry, &(action, _, _, pick)) in entries.iter().zip(steps) {
        match action {
            0 | 1 => {
                // SAFETY: each is inserted once, and outlives the set.
                let watch = unsafe { set.insert(entry) };
                model.push((entry, watch.token()));
                assert_eq!(watch.interest(), union(&model, entry.source));
                assert!(watches.iter().all(|earlier| earlier.token() < watch.token()));
                watches.push(watch);
            }
            2 if !model.is_empty() => {
                let (entry, _) = model.remove(pick % model.len());
                // SAFETY: it was inserted.
                match unsafe { set.remove(entry) } {
                    Change::Watch(watch) => {
                        assert_eq!(watch.interest(), union(&model, entry.source))
                    }
                    change => assert_eq!(
                        (change, union(&model, entry.source)),
                        (Change::Unwatch, Interest::empty())
                    ),
                }
            }
            3 if !watches.is_empty() => {
                // Often a watch that has been replaced since.
                let watch = watches[watches.len().saturating_sub(1 + pick % 4)];
                let ready = if entry.interest.intersects(watch.interest()) {
                    entry.interest
                } else {
                    watch.interest()
                };
                let mut woken = Vec::new();
                set.fire(watch, entry.interest, |owner| woken.push(owner));
                let mut due: Vec<_> = (model.extract_if(.., |(entry, token)| {
                    entry.source == watch.source()
                        && entry.interest.intersects(ready)
                        && *token <= watch.token()
                }))
                .map(|(entry, _)| entry)
                .collect();
                due.sort_by_key(|entry| entry.interest);
                assert_eq!(
                    woken,
                    due.iter().flat_map(|entry| entry.owner.get()).collect::<Vec<_>>()
                );

                let mut renewed = Interest::empty();
                for entry in &due {
                    assert_eq!(entry.ready.get(), entry.interest & ready);
                    // SAFETY: it was inserted.
                    if let Change::Watch(watch) = unsafe { set.remove(entry) } {
                        renewed = watch.interest();
                    }
                }
                assert!(due.is_empty() || renewed == union(&model, watch.source()));
            }
            _ => {}
        }
        assert_eq!(set.is_empty(), model.is_empty());
    }
}

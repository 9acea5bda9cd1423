//! The switches of cokern and corosensei alone, which build for any system. `benches/wine` runs them.

#[path = "../../ours/src/coroutines.rs"]
mod ours;
#[path = "../../peers/src/corosensei.rs"]
mod peer;

use harness::Entry;
use harness::Routine::{Switch, SwitchDeep};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    harness::main(&[
        Entry::new("cokern", Switch, ours::switch::<false>),
        Entry::new("cokern", SwitchDeep, ours::switch::<true>),
        Entry::new("corosensei", Switch, peer::switch::<false>),
        Entry::new("corosensei", SwitchDeep, peer::switch::<true>),
    ])
}

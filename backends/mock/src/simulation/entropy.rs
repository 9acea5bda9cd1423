//! The random bytes of one start of a host, or of the test.

use std::cell::RefCell;

use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};

use super::choice::{Actor, Kind};
use super::world::World;

/// A replay holds choices and no seed, so all the bytes come from one choice: the salt. It is mixed with
/// the host and its start, so that hosts still differ once their salts have shrunk to zero.
#[derive(Default)]
pub(crate) struct Entropy(RefCell<Option<Xoshiro256PlusPlus>>);

impl Entropy {
    /// `owner` stands for the process, or for the test.
    pub(crate) fn fill(&self, world: &World, owner: Actor, bytes: &mut [u8]) {
        let seeded = || {
            let salt = world.draw_once(owner, Kind::Salt, u32::MAX.into());
            let mixed = Xoshiro256PlusPlus::seed_from_u64(salt).next_u64();
            Xoshiro256PlusPlus::seed_from_u64(
                mixed ^ u64::from(owner.host) << 32 ^ u64::from(owner.boot),
            )
        };
        self.0.borrow_mut().get_or_insert_with(seeded).fill_bytes(bytes);
    }
}

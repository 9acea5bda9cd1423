//! Reading a lock's attributes. glibc has no getters for them, and has moved them between releases.
//! So we make two locks that differ in one attribute, and see which bits differ.

#![allow(unsafe_code)]

use core::ffi::c_int;
use core::marker::PhantomData;
use core::mem::{MaybeUninit, zeroed};
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::OnceLock;

use libc::{PTHREAD_PROCESS_SHARED, pthread_cond_t, pthread_rwlock_t, sem_t};

/// `PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP`, the one kind that glibc heeds.
const PREFER_WRITERS: c_int = 2;

/// One attribute of a `T`.
pub(crate) struct Attribute<T> {
    /// Initialises a `T`, with the attribute at this value. Zero is its default.
    make: unsafe fn(*mut T, c_int),
    value: c_int,
    /// The index of the word that has it, which bits, and what they are.
    place: OnceLock<(usize, u32, u32)>,
    object: PhantomData<fn(T)>,
}

impl<T> Attribute<T> {
    const fn new(value: c_int, make: unsafe fn(*mut T, c_int)) -> Self {
        Self { make, value, place: OnceLock::new(), object: PhantomData }
    }

    /// # Safety
    /// `object` is initialised.
    pub(crate) unsafe fn is_in(&self, object: *mut T) -> bool {
        // SAFETY: a lock is whole words, which glibc also uses atomically.
        let word = |object: *mut T, index| unsafe {
            AtomicU32::from_ptr(object.cast::<u32>().add(index)).load(Relaxed)
        };
        let &(index, bits, set) = self.place.get_or_init(|| {
            let mut objects = [MaybeUninit::<T>::zeroed(), MaybeUninit::zeroed()];
            let [without, with] = objects.each_mut().map(MaybeUninit::as_mut_ptr);
            // SAFETY: both have room, and own nothing afterwards.
            unsafe { ((self.make)(without, 0), (self.make)(with, self.value)) };
            let places = (0..size_of::<T>() / 4)
                .map(|index| (index, word(without, index) ^ word(with, index), word(with, index)));
            places.into_iter().find(|&(_, bits, _)| bits != 0).unwrap_or_default()
        });
        (word(object, index) ^ set) & bits == 0
    }
}

macro_rules! made_with {
    ($start:ident, $set:ident, $make:ident) => {
        // SAFETY: the attributes are initialised before use, and the caller gives room for the lock.
        |object, value| unsafe {
            let mut attributes = zeroed();
            libc::$start(&mut attributes);
            libc::$set(&mut attributes, value);
            libc::$make(object, &attributes);
        }
    };
}

pub(crate) static MONOTONIC_CONDITION: Attribute<pthread_cond_t> = Attribute::new(
    libc::CLOCK_MONOTONIC,
    made_with!(pthread_condattr_init, pthread_condattr_setclock, pthread_cond_init),
);
pub(crate) static SHARED_CONDITION: Attribute<pthread_cond_t> = Attribute::new(
    PTHREAD_PROCESS_SHARED,
    made_with!(pthread_condattr_init, pthread_condattr_setpshared, pthread_cond_init),
);
pub(crate) static SHARED_RWLOCK: Attribute<pthread_rwlock_t> = Attribute::new(
    PTHREAD_PROCESS_SHARED,
    made_with!(pthread_rwlockattr_init, pthread_rwlockattr_setpshared, pthread_rwlock_init),
);
pub(crate) static WRITER_RWLOCK: Attribute<pthread_rwlock_t> = Attribute::new(
    PREFER_WRITERS,
    made_with!(pthread_rwlockattr_init, pthread_rwlockattr_setkind_np, pthread_rwlock_init),
);
pub(crate) static SHARED_SEMAPHORE: Attribute<sem_t> =
    // SAFETY: the caller gives room for it.
    Attribute::new(1, |object, shared| _ = unsafe { libc::sem_init(object, shared, 0) });

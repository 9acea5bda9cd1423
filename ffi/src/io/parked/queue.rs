//! The calls of this thread that wait for the same file, in order of arrival.
//!
//! An event wakes every task that watches a descriptor, though one datagram or connection is enough
//! for only one. So just the first call of a queue watches. When it leaves, for whatever reason, it
//! wakes the next, which finds any data that is left, or else takes over the watch.

#![allow(unsafe_code)]

use core::cell::{Cell, RefCell};
use core::ffi::c_int;
use core::mem::ManuallyDrop;
use core::ptr;

use cokern::Cx;
use cokern::poller::Interest;
use cokern_os::backend::Origin;
use intrusive_collections::{Bound, KeyAdapter, RBTree, RBTreeLink, UnsafeRef, intrusive_adapter};

use super::held_fd::HeldFd;
use crate::sys::{self, FileId};

/// What the calls of one queue wait on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Subject {
    /// A socket or a pipe, through any of its descriptors.
    File(FileId),
    /// A descriptor, and its [count of closes](sys::closes). This is for the kinds of file that
    /// share an inode, such as eventfds.
    Number(c_int, usize),
}

impl Subject {
    pub(crate) fn number(fd: c_int) -> Self {
        Self::Number(fd, sys::closes(fd))
    }
}

type Key = (Subject, Interest);

#[derive(Clone, Copy, Debug)]
struct Member {
    key: Key,
    hold: *const HeldFd,
    cx: *const Cx,
    origin: Origin,
}

/// A call's place in a queue, if it has one. It leaves when it is dropped.
#[derive(Debug, Default)]
pub(crate) struct QueuePlace {
    member: Cell<Option<Member>>,
    link: RBTreeLink,
}

intrusive_adapter!(BySubject = UnsafeRef<QueuePlace>: QueuePlace { link => RBTreeLink });

impl KeyAdapter<'_> for BySubject {
    type Key = Option<Key>;

    fn get_key(&self, place: &QueuePlace) -> Self::Key {
        place.member.get().map(|member| member.key)
    }
}

/// All of a thread's queues. Entries with equal keys stay in the order of their insertion.
struct Queues {
    places: RBTree<BySubject>,
    origin: Option<Origin>,
}

thread_local! {
    // It has no destructor, so that exit handlers can use it.
    static QUEUES: ManuallyDrop<RefCell<Queues>> = const {
        ManuallyDrop::new(RefCell::new(Queues { places: RBTree::new(BySubject::NEW), origin: None }))
    };
}

impl Queues {
    fn with<T>(origin: Origin, f: impl FnOnce(&mut Self) -> T) -> T {
        QUEUES.with(|queues| {
            let queues = &mut *queues.borrow_mut();
            // In the child of a `fork`, the parent's calls never run again.
            if queues.origin.replace(origin) != Some(origin) {
                queues.places.fast_clear();
            }
            f(queues)
        })
    }

    fn first(&self, key: Key) -> Option<(&QueuePlace, Member)> {
        let place = self.places.lower_bound(Bound::Included(&Some(key))).get()?;
        place.member.get().filter(|member| member.key == key).map(|member| (place, member))
    }
}

impl QueuePlace {
    /// Joins the queue for `key`, unless it is there already. Returns whether the call must watch
    /// the descriptor. If not, `hold` is woken when that changes.
    ///
    /// # Safety
    /// `self`, `hold` and `cx` stay in place until it leaves.
    pub(crate) unsafe fn join(&self, key: Key, hold: &HeldFd, cx: &Cx) -> bool {
        if self.member.get().is_some_and(|member| member.key != key) {
            self.leave();
        }
        let origin = sys::origin();
        Queues::with(origin, |queues| {
            let first = queues.first(key);
            // Do not depend on a task of another kernel, which the program may not be running.
            // SAFETY: it is in the queue, so its `cx` is in place.
            if first.is_some_and(|(_, first)| unsafe { &*first.cx } != cx) {
                return true;
            }
            let is_first = first.is_none_or(|(first, _)| ptr::eq(first, self));
            if self.member.replace(Some(Member { key, hold, cx, origin })).is_none() {
                // SAFETY: as the caller promises.
                queues.places.insert(unsafe { UnsafeRef::from_raw(self) });
            }
            is_first
        })
    }

    /// Leaves its queue, if it is in one.
    pub(crate) fn leave(&self) {
        let Some(Member { key, origin, .. }) = self.member.get() else { return };
        if origin.check().is_ok() {
            Queues::with(origin, |queues| {
                let was_first = queues.first(key).is_some_and(|(first, _)| ptr::eq(first, self));
                // SAFETY: it is in this thread's tree, since no `fork` has emptied that.
                unsafe { queues.places.cursor_mut_from_ptr(self) }.remove();
                if let Some((_, next)) = queues.first(key).filter(|_| was_first) {
                    // SAFETY: it is in the queue, so its hold is in place.
                    unsafe { &*next.hold }.wake();
                }
            });
            self.member.set(None);
        }
    }
}

impl Drop for QueuePlace {
    fn drop(&mut self) {
        self.leave();
    }
}

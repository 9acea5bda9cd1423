//! What every stack knows about itself, and how its top is laid out.
//!
//! ```text
//! high -> +--------------------------+
//!         | name                     |  reserved
//!         | scope membership, locals |
//!  top -> +--------------------------+
//!         | closure, later result    |  payload
//!         +--------------------------+
//!         | frames                   |
//!         :                          :
//!  low -> +--------------------------+
//!         | guard                    |
//! ```

use core::alloc::Layout;
use core::any::Any;
use core::cell::Cell;
use core::mem::MaybeUninit;
use core::ops::Range;
use core::ptr::NonNull;
use core::{slice, str};

use cokern_asm::{Context, STACK_ALIGN};

use super::{Guard, MAX_NAME};
use crate::base::unwind::Outcome;
use crate::base::{Error, Result, usage};

/// The least room for frames that a stack must leave.
pub(super) const MIN_FRAMES: usize = 64 * size_of::<usize>() + cokern_asm::STACK_OVERHEAD;

/// What unused stack is filled with, to find the high-water mark.
const PAINT: usize = usize::from_ne_bytes([0xA5; size_of::<usize>()]);

/// What a task needs beyond its header. Microcontrollers have a smaller sleep set.
const ROOM: usize = match cfg!(all(target_os = "none", target_pointer_width = "32")) {
    true => 7,
    false => 2 * size_of::<usize>(),
};

/// The memory of a control block: a header, then the fields of a task or a coroutine.
#[repr(C)]
pub(crate) struct Record {
    header: Header,
    room: MaybeUninit<[u64; ROOM]>,
    // Sanitizers make a context larger.
    contexts: MaybeUninit<[u8; 2 * (size_of::<Context>() - size_of::<usize>())]>,
}

#[derive(Clone, Copy)]
pub(crate) enum Origin {
    #[cfg(feature = "libc")]
    Mapped(&'static super::mapped::Slab),
    Lent(&'static dyn Guard),
}

/// What runs on a stack.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Task,
    Coroutine,
    /// It extends the stack of a task or a coroutine, its *owner*.
    Segment,
}

bitflags::bitflags! {
    #[derive(Clone, Copy)]
    struct Marks: u8 {
        const TASK = 1;
        const SEGMENT = 1 << 1;
        const PAINTED = 1 << 2;
        /// Its guard has to hear of every switch.
        const FOLLOWED = 1 << 3;
    }
}

/// The start of every control block.
#[repr(C)]
pub(crate) struct Header {
    /// The segment that this owner's code runs on or, for a task, the innermost coroutine that it
    /// has resumed as part of itself. While the stack is unused, the link of a free list.
    pub(crate) inner: Cell<Option<NonNull<Header>>>,
    /// The owner's coroutine-locals.
    pub(super) locals: Cell<Option<NonNull<super::locals::Table>>>,
    /// The owner's innermost open scope.
    pub(crate) scopes: Cell<Option<NonNull<()>>>,
    pub(crate) origin: Origin,
    reserved: Cell<u16>,
    name_length: Cell<u8>,
    marks: Cell<Marks>,
    // The bounds come last, next to the fields of a task that a switch also reads.
    pub(super) low: *mut u8,
    pub(super) high: *mut u8,
}

impl Header {
    pub(super) fn new(memory: Range<*mut u8>, origin: Origin) -> Self {
        let followed = usage::FOLLOWERS.possible()
            && matches!(origin, Origin::Lent(guard) if guard.follows_switches());
        Self {
            inner: Cell::new(None),
            locals: Cell::new(None),
            scopes: Cell::new(None),
            origin,
            reserved: Cell::new(0),
            name_length: Cell::new(0),
            marks: Cell::new(if followed { Marks::FOLLOWED } else { Marks::empty() }),
            low: memory.start,
            high: memory.end,
        }
    }

    /// Readies an unused stack for `role`.
    #[inline]
    pub(crate) fn begin(&self, role: Role, name: &str) -> Result<()> {
        let role = match role {
            Role::Task => Marks::TASK,
            Role::Coroutine => Marks::empty(),
            Role::Segment => Marks::SEGMENT,
        };
        self.marks.set(self.marks.get() & Marks::FOLLOWED | role);
        self.locals.set(None);
        self.reserved.set(0);
        self.name_length.set(0);
        if name.is_empty() { Ok(()) } else { self.set_name(name) }
    }

    fn set_name(&self, name: &str) -> Result<()> {
        if name.len() > MAX_NAME {
            return Err(Error::NameTooLong);
        }
        let place = self.reserve(Layout::for_value(name))?;
        // SAFETY: `reserve` has set these bytes aside.
        unsafe { place.as_ptr().copy_from_nonoverlapping(name.as_ptr(), name.len()) };
        self.name_length.set(name.len() as u8);
        Ok(())
    }

    pub(crate) fn name(&self) -> &str {
        let length = self.name_length.get().into();
        // SAFETY: `set_name` copied a `str` of this length to the very top.
        unsafe { str::from_utf8_unchecked(slice::from_raw_parts(self.high.sub(length), length)) }
    }

    /// [`Header::name`] for the header at `address`, from a `word` and `bytes` that are read there.
    #[cfg(feature = "std")]
    pub(crate) fn name_at(
        address: usize,
        word: impl Fn(usize) -> Option<usize>,
        bytes: impl Fn(usize, usize) -> Option<std::vec::Vec<u8>>,
    ) -> Option<std::vec::Vec<u8>> {
        let length =
            *bytes(address.wrapping_add(core::mem::offset_of!(Self, name_length)), 1)?.first()?;
        let high = word(address.wrapping_add(core::mem::offset_of!(Self, high)))?;
        bytes(high.wrapping_sub(length.into()), length.into())
    }

    pub(crate) fn role(&self) -> Role {
        match self.marks.get() {
            marks if marks.contains(Marks::TASK) => Role::Task,
            marks if marks.contains(Marks::SEGMENT) => Role::Segment,
            _ => Role::Coroutine,
        }
    }

    /// Sets memory aside at the top. Only before the stack starts.
    pub(crate) fn reserve(&self, layout: Layout) -> Result<NonNull<u8>> {
        let place = self.below_top(layout.size(), layout.align()).ok_or(Error::StackTooSmall)?;
        let reserved = u16::try_from(self.high.addr() - place.addr());
        self.reserved.set(reserved.map_err(|_| Error::StackTooSmall)?);
        NonNull::new(place).ok_or(Error::StackTooSmall)
    }

    /// The highest place for a value below what is reserved, if that leaves room for frames.
    #[inline]
    fn below_top(&self, size: usize, align: usize) -> Option<*mut u8> {
        let place = self.top().addr().checked_sub(size)? & !(align - 1);
        (place >= self.low.addr() + MIN_FRAMES).then(|| self.high.with_addr(place))
    }

    /// The start of what was reserved last.
    #[inline]
    pub(crate) fn top(&self) -> *mut u8 {
        self.high.wrapping_sub(self.reserved.get().into())
    }

    /// Where the closure or the result lies. Valid once [`Header::frames`] has succeeded for it.
    #[inline]
    pub(crate) fn payload<T>(&self) -> *mut T {
        self.top().map_addr(|top| top.wrapping_sub(size_of::<T>()) & !(align_of::<T>() - 1)).cast()
    }

    /// The room for frames, below a payload that is first an `F` and later an `Outcome<T>`.
    #[inline]
    pub(crate) fn frames<F, T>(&self) -> Result<Range<*mut u8>> {
        let size = size_of::<F>().max(size_of::<Outcome<T>>());
        let align = align_of::<F>().max(align_of::<Outcome<T>>()).max(STACK_ALIGN);
        Ok(self.low..self.below_top(size, align).ok_or(Error::StackTooSmall)?)
    }

    pub(crate) fn size(&self) -> usize {
        self.high.addr() - self.low.addr()
    }

    /// The free bytes below `pointer`, which is on this stack.
    #[inline]
    pub(crate) fn room_below(&self, pointer: usize) -> usize {
        pointer.saturating_sub(self.low.addr())
    }

    #[inline(always)]
    pub(super) fn contains(&self, pointer: usize) -> bool {
        self.low.addr() <= pointer && pointer < self.high.addr()
    }

    /// The guard that has to hear of switches to this stack.
    #[inline]
    pub(crate) fn follower(&self) -> Option<&'static dyn Guard> {
        let followed = usage::FOLLOWERS.possible() && self.marks.get().contains(Marks::FOLLOWED);
        match self.origin {
            Origin::Lent(guard) if followed => Some(guard),
            _ => None,
        }
    }

    /// Checks that `inner` may count as this stack. Whoever resumes an owner tells just one guard.
    pub(crate) fn may_nest(&self, inner: &Self) -> Result<()> {
        let kind = |header: &Self| header.follower().map(|guard| (guard as &dyn Any).type_id());
        if kind(self) == kind(inner) { Ok(()) } else { Err(Error::Unguarded) }
    }

    fn words(&self) -> Range<*mut usize> {
        self.low.cast()..self.top().map_addr(|top| top & !(STACK_ALIGN - 1)).cast()
    }

    /// Fills the stack with a pattern. Only before it starts.
    pub(crate) fn paint(&self) {
        let words = self.words();
        // SAFETY: the stack is unused, and its bounds are aligned.
        unsafe {
            words.start.write_bytes(PAINT as u8, words.end.offset_from_unsigned(words.start))
        };
        self.marks.set(self.marks.get() | Marks::PAINTED);
    }

    /// The most bytes ever in use, if the stack was painted.
    pub(crate) fn high_water_mark(&self) -> Option<usize> {
        if !self.marks.get().contains(Marks::PAINTED) {
            return None;
        }
        let Range { start: mut word, end } = self.words();
        // SAFETY: the word lies within the stack, and the scan stops at the first that a frame has
        // changed. Being volatile, the read yields whatever the memory holds.
        while word < end && unsafe { word.read_volatile() } == PAINT {
            word = word.wrapping_add(1);
        }
        Some(self.high.addr() - word.addr())
    }
}

//! The start of every control block: its stack's bounds, and the *area* where its values lie.
//!
//! ```text
//! area -> +--------------------------+
//!         | name, locals, and so on  |  reserved
//!  top -> +--------------------------+
//!         | closure, later result    |  payload
//!         +--------------------------+
//! ```
//!
//! The area is at the high end of the stack, above the frames. Or it is the rest of a mapped control
//! block, which then needs its stack only while code runs there: see `binding.rs`.

#![allow(unsafe_code)]

#[cfg(feature = "libc")]
mod binding;
#[cfg(all(feature = "libc", windows))]
mod growth;

use core::alloc::Layout;
use core::any::Any;
use core::cell::Cell;
use core::ops::Range;
use core::ptr::NonNull;
use core::{slice, str};

use cokern_asm::{Context, Entry, Parent, STACK_ALIGN};

use super::{Guard, MAX_NAME, NotedGuard};
use crate::base::unwind::Outcome;
use crate::base::{Error, Result, usage};

/// The least room for frames that a stack must leave.
pub(super) const MIN_FRAMES: usize = 64 * size_of::<usize>() + cokern_asm::STACK_OVERHEAD;

/// What unused stack is filled with, to find the high-water mark.
const PAINT: usize = usize::from_ne_bytes([0xA5; size_of::<usize>()]);

#[derive(Clone, Copy)]
pub(super) enum Origin {
    #[cfg(feature = "libc")]
    Mapped,
    Lent(NotedGuard),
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
        const AREA_IN_BLOCK = 1 << 4;
        /// Its block and its stack came from a kernel's cache, and go back there.
        const CACHED = 1 << 5;
        /// There is [evidence](super::watch) that a frame has reached below it.
        const OVERFLOWED = 1 << 6;
    }
}

impl Marks {
    /// Those of the memory, not of one use of it.
    const LASTING: Self = if cfg!(feature = "libc") {
        Self::FOLLOWED.union(Self::AREA_IN_BLOCK).union(Self::CACHED)
    } else {
        Self::FOLLOWED
    };
}

/// The start of every control block.
#[repr(C)]
pub(crate) struct Header {
    /// The segment in use or, for a task, the innermost coroutine that it has resumed as part of itself.
    pub(super) inner: Cell<Option<NonNull<Header>>>,
    /// The owner's coroutine-locals.
    pub(super) locals: Cell<Option<NonNull<super::locals::Table>>>,
    user_word: Cell<Option<NonNull<()>>>,
    pub(super) origin: Origin,
    /// Without mapped stacks, the area is always at `high`.
    #[cfg(feature = "libc")]
    area: *mut u8,
    reserved: Cell<u16>,
    name_length: Cell<u8>,
    marks: Cell<Marks>,
    #[cfg(feature = "libc")]
    block_size: super::mapped::BlockSize,
    /// The KiB of the stack that lie above the frames, rounded up. The largest value means unknown.
    #[cfg(feature = "libc")]
    kib_above_frames: Cell<u16>,
    // The bounds come last, next to the saved context that a switch also reads.
    low: Cell<*mut u8>,
    high: Cell<*mut u8>,
}

impl Header {
    #[cfg_attr(not(bare_metal), inline(always))]
    pub(super) fn new(memory: Range<*mut u8>, origin: Origin) -> Self {
        let followed = usage::SWITCHING_GUARDS.possible()
            && matches!(origin, Origin::Lent(guard) if guard.get().is_some_and(Guard::follows_switches));
        Self {
            inner: Cell::new(None),
            locals: Cell::new(None),
            user_word: Cell::new(None),
            origin,
            #[cfg(feature = "libc")]
            area: memory.end,
            reserved: Cell::new(0),
            name_length: Cell::new(0),
            marks: Cell::new(if followed { Marks::FOLLOWED } else { Marks::empty() }),
            #[cfg(feature = "libc")]
            block_size: super::mapped::BlockSize::Smallest,
            #[cfg(feature = "libc")]
            kib_above_frames: Cell::new(0),
            low: Cell::new(memory.start),
            high: Cell::new(memory.end),
        }
    }

    #[inline(always)]
    pub(super) fn low(&self) -> *mut u8 {
        self.low.get()
    }

    #[inline(always)]
    pub(super) fn high(&self) -> *mut u8 {
        self.high.get()
    }

    /// A pointer that this layer only keeps. The layers above link a running owner's open scopes from
    /// it.
    ///
    /// # Safety
    /// The caller puts the old value back when it is done.
    #[inline(always)]
    pub(crate) unsafe fn user_word(&self) -> &Cell<Option<NonNull<()>>> {
        &self.user_word
    }

    #[inline(always)]
    fn area(&self) -> *mut u8 {
        #[cfg(feature = "libc")]
        return self.area;
        #[cfg(not(feature = "libc"))]
        self.high()
    }

    #[inline(always)]
    pub(crate) fn has_stack(&self) -> bool {
        !cfg!(feature = "libc") || !self.low().is_null()
    }

    #[inline(always)]
    pub(crate) fn has_area_on_stack(&self) -> bool {
        !cfg!(feature = "libc") || !self.marks.get().contains(Marks::AREA_IN_BLOCK)
    }

    /// Readies the stack for `role`.
    ///
    /// # Safety
    /// Here and in [`Header::reserve`] and [`Header::paint`], nothing runs on the stack yet.
    #[inline]
    pub(crate) unsafe fn begin(&self, role: Role, name: &str) -> Result<()> {
        let role = match role {
            Role::Task => Marks::TASK,
            Role::Coroutine => Marks::empty(),
            Role::Segment => Marks::SEGMENT,
        };
        self.marks.set(self.marks.get() & Marks::LASTING | role);
        self.locals.set(None);
        self.reserved.set(0);
        self.name_length.set(0);
        // SAFETY: as the caller promises.
        if name.is_empty() { Ok(()) } else { unsafe { self.set_name(name) } }
    }

    unsafe fn set_name(&self, name: &str) -> Result<()> {
        if name.len() > MAX_NAME {
            return Err(Error::NameTooLong);
        }
        // SAFETY: `reserve` sets these bytes aside.
        unsafe {
            let place = self.reserve(Layout::for_value(name))?;
            place.as_ptr().copy_from_nonoverlapping(name.as_ptr(), name.len());
        }
        self.name_length.set(name.len() as u8);
        Ok(())
    }

    pub(crate) fn name(&self) -> &str {
        let length = self.name_length.get().into();
        // SAFETY: `set_name` copied a `str` of this length to the end of the area.
        unsafe { str::from_utf8_unchecked(slice::from_raw_parts(self.area().sub(length), length)) }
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
        let area = word(address.wrapping_add(core::mem::offset_of!(Self, area)))?;
        bytes(area.wrapping_sub(length.into()), length.into())
    }

    pub(crate) fn role(&self) -> Role {
        match self.marks.get() {
            marks if marks.contains(Marks::TASK) => Role::Task,
            marks if marks.contains(Marks::SEGMENT) => Role::Segment,
            _ => Role::Coroutine,
        }
    }

    /// Sets memory aside in the area.
    pub(crate) unsafe fn reserve(&self, layout: Layout) -> Result<NonNull<u8>> {
        let place = self.below_top(layout.size(), layout.align()).ok_or(Error::StackTooSmall)?;
        // SAFETY: as the caller promises.
        #[cfg(all(feature = "libc", windows))]
        unsafe { self.commit_from(place) }?;
        let reserved = u16::try_from(self.area().addr() - place.addr());
        self.reserved.set(reserved.map_err(|_| Error::StackTooSmall)?);
        NonNull::new(place).ok_or(Error::StackTooSmall)
    }

    /// The highest place for a value below what is reserved, if that leaves room for frames.
    #[inline]
    fn below_top(&self, size: usize, align: usize) -> Option<*mut u8> {
        let place = self.top().addr().checked_sub(size)? & !(align - 1);
        let fits = !self.has_area_on_stack() || place >= self.low().addr() + MIN_FRAMES;
        fits.then(|| self.area().with_addr(place))
    }

    /// The start of what was reserved last.
    #[inline]
    pub(crate) fn top(&self) -> *mut u8 {
        self.area().wrapping_sub(self.reserved.get().into())
    }

    /// Where the closure or the result lies. Valid once [`Header::frames`] has succeeded for it.
    #[inline]
    pub(crate) fn payload<T>(&self) -> *mut T {
        self.top().map_addr(|top| top.wrapping_sub(size_of::<T>()) & !(align_of::<T>() - 1)).cast()
    }

    /// The size and alignment of a payload that is first an `F` and later an `Outcome<T>`.
    #[inline(always)]
    pub(crate) fn payload_layout<F, T>() -> (usize, usize) {
        (size_of::<F>().max(size_of::<Outcome<T>>()), align_of::<F>().max(align_of::<Outcome<T>>()))
    }

    /// The room for frames that such a payload leaves.
    #[inline]
    pub(crate) fn frames<F, T>(&self) -> Result<Range<*mut u8>> {
        if !self.has_area_on_stack() {
            return Ok(self.low()..self.high());
        }
        let (size, align) = Self::payload_layout::<F, T>();
        let align = align.max(STACK_ALIGN);
        let end = self.below_top(size, align).ok_or(Error::StackTooSmall)?;
        // SAFETY: it only commits more of a stack that is about to be used.
        #[cfg(all(feature = "libc", windows))]
        unsafe { self.commit_from(end) }?;
        #[cfg(feature = "libc")]
        self.kib_above_frames
            .set((self.high().addr() - end.addr()).div_ceil(1024).try_into().unwrap_or(u16::MAX));
        Ok(self.low()..end)
    }

    /// [`Context::prepare`] on this stack.
    ///
    /// # Safety
    /// As for that. `frames` came from this header.
    #[inline(always)]
    pub(crate) unsafe fn prepare(
        &self,
        context: &Context,
        frames: Range<*mut u8>,
        parent: &Parent,
        entry: Entry,
        data: *mut (),
    ) {
        // SAFETY: as the caller promises. A mapped stack keeps its record while it is in use.
        unsafe {
            context.prepare(frames, parent, entry, data);
            #[cfg(all(feature = "libc", windows))]
            self.growth().inspect(|growth| context.set_growth(growth));
        }
    }

    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.high().addr() - self.low().addr()
    }

    /// The free bytes below `pointer`, which is on this stack.
    #[inline]
    pub(crate) fn room_below(&self, pointer: usize) -> usize {
        pointer.saturating_sub(self.low().addr())
    }

    #[inline(always)]
    pub(super) fn contains(&self, pointer: usize) -> bool {
        self.low().addr() <= pointer && pointer < self.high().addr()
    }

    /// The guard that has to hear of switches to this stack.
    #[inline(always)]
    pub(crate) fn switching_guard(&self) -> Option<&'static dyn Guard> {
        let followed =
            usage::SWITCHING_GUARDS.possible() && self.marks.get().contains(Marks::FOLLOWED);
        match self.origin {
            Origin::Lent(guard) if followed => guard.get(),
            _ => None,
        }
    }

    /// Checks that `inner` may count as this stack. Both need the same kind of guard, since a switch
    /// back to this owner tells only its own guard, whichever of the two stacks it lands on.
    pub(crate) fn may_nest(&self, inner: &Self) -> Result<()> {
        let kind =
            |header: &Self| header.switching_guard().map(|guard| (guard as &dyn Any).type_id());
        if kind(self) == kind(inner) { Ok(()) } else { Err(Error::Unguarded) }
    }

    fn words(&self) -> Range<*mut usize> {
        let top = if self.has_area_on_stack() { self.top() } else { self.high() };
        self.low().cast()..top.map_addr(|top| top & !(STACK_ALIGN - 1)).cast()
    }

    /// Fills the stack with a pattern.
    pub(crate) unsafe fn paint(&self) -> Result<()> {
        let words = self.words();
        // SAFETY: the stack is unused, and its bounds are aligned.
        unsafe {
            #[cfg(all(feature = "libc", windows))]
            self.commit_from(self.low())?;
            words.start.write_bytes(PAINT as u8, words.end.offset_from_unsigned(words.start))
        };
        self.marks.set(self.marks.get() | Marks::PAINTED);
        Ok(())
    }

    #[inline(always)]
    pub(super) fn is_painted(&self) -> bool {
        usage::MEASURING.possible() && self.marks.get().contains(Marks::PAINTED)
    }

    pub(super) fn note_overflow(&self) {
        self.marks.set(self.marks.get() | Marks::OVERFLOWED);
    }

    /// The most bytes ever in use, if the stack was painted. After an overflow, that is all of them.
    pub(crate) fn high_water_mark(&self) -> Option<usize> {
        if !self.is_painted() {
            return None;
        }
        if self.marks.get().contains(Marks::OVERFLOWED) {
            return Some(self.size());
        }
        let Range { start: mut word, end } = self.words();
        // SAFETY: the word lies within the stack, and the scan stops at the first that a frame has
        // changed. Being volatile, the read yields whatever the memory holds.
        while word < end && unsafe { word.read_volatile() } == PAINT {
            word = word.wrapping_add(1);
        }
        Some(self.high().addr() - word.addr())
    }
}

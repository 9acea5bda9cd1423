//! The unused stacks and control blocks of one kernel. Using one takes no lock or system call.
//!
//! While the kernel runs there is no limit on their number, so load that comes in waves finds them
//! warm. What has lain unused for a whole period goes back.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::iter;
use core::ptr::NonNull;

use super::aged::{Aged, Link, Linked};
use super::blocks::BlockSize;
use super::geometry::{Geometry, whole_pages};
use super::overflow;
use super::pool::{self, Pool};
use super::stack::MappedStack;
use crate::base::{Error, Result};
use crate::stack::{Block, DEFAULT_SIZE, Header, Stack};

/// Tasks with yet other sizes of stack use the process's pool.
const STACK_SIZES: usize = 4;
/// What one call of [`Cache::release_old`] does at most, so that it takes about a millisecond.
const ITEMS_PER_CALL: usize = 4096;
const SLABS_PER_CALL: usize = 8;
/// The most spare stacks of one size that are left where no clock will age them.
const MOST_WITHOUT_AGEING: usize = 1024;
/// The same for blocks.
const MOST_BLOCKS_WITHOUT_AGEING: usize = 16_384;

struct UnusedBlock(NonNull<u8>);

// SAFETY: all of the block is unused.
unsafe impl Linked for UnusedBlock {
    #[inline(always)]
    fn into_link(self) -> NonNull<Link> {
        self.0.cast()
    }

    #[inline(always)]
    unsafe fn from_link(link: NonNull<Link>) -> Self {
        Self(link.cast())
    }
}

/// The stacks of one size. Each that is `warm` or `reserved` is either promised to a task that has
/// not started, or counts as `spare` or `old_spare`.
struct Supply {
    size: Cell<usize>,
    spare: Cell<usize>,
    warm: Aged<MappedStack>,
    /// Was spare all through this period.
    old_spare: Cell<usize>,
    /// In the process's pool.
    reserved: Cell<usize>,
    /// Warm or in use, roughly: a stack may end its use elsewhere.
    taken: Cell<usize>,
}

impl Supply {
    const fn new(size: usize) -> Self {
        let (size, warm) = (Cell::new(size), Aged::new());
        let [spare, old_spare, reserved, taken] = [const { Cell::new(0) }; 4];
        Self { size, spare, warm, old_spare, reserved, taken }
    }

    fn is_empty(&self) -> bool {
        self.reserved.get() == 0 && self.warm.is_empty()
    }

    /// Makes sure that one more [`Supply::take`] will find a stack.
    #[inline(always)]
    fn promise(&self) -> Result<()> {
        if self.spare.get() == 0 {
            self.add_spare()?;
        }
        self.spare.update(|spare| spare - 1);
        Ok(())
    }

    #[cold]
    fn add_spare(&self) -> Result<()> {
        if self.old_spare.get() > 0 {
            self.old_spare.update(|spare| spare - 1);
            self.spare.set(1);
            return Ok(());
        }
        pool::prepare_thread()?;
        let geometry = Geometry::of_stack(self.size.get())?;
        let held = self.reserved.get() + self.taken.get();
        // Many kernels, such as simulated hosts, need only one stack of a size.
        let wanted = if held == 0 { 1 } else { held / 8 + 4 };
        self.spare.set(pool::lock().slabs.reserve(geometry, wanted)?);
        self.reserved.update(|reserved| reserved + self.spare.get());
        Ok(())
    }

    /// A stack that was promised. It fails only if the system refuses the guard.
    #[inline]
    fn take(&self) -> Result<MappedStack> {
        self.warm.pop().map_or_else(|| self.take_reserved(), Ok)
    }

    /// Takes a batch, which grows with the number in use, and keeps all but one.
    #[cold]
    fn take_reserved(&self) -> Result<MappedStack> {
        let geometry = Geometry::of_stack(self.size.get())?;
        let most = self.reserved.get().min(self.taken.get() / 16 + 1);
        assert!(most > 0, "a stack was promised");
        let taken = pool::lock().slabs.take(geometry, most)?;
        self.reserved.update(|reserved| reserved - taken.len());
        self.taken.update(|count| count + taken.len());
        // SAFETY: they have just been taken.
        taken.into_places().for_each(|place| self.warm.push(unsafe { MappedStack::new(place) }));
        self.warm.pop().ok_or(Error::OutOfMemory)
    }

    fn all_spare(&self) -> usize {
        self.spare.get() + self.old_spare.get()
    }

    /// The stacks may be promised, so their number has to stay.
    fn exchange_for_reservations(
        &self,
        pool: &mut Pool,
        stacks: impl Iterator<Item = MappedStack>,
    ) {
        for stack in stacks {
            // SAFETY: the stack is unused.
            unsafe { pool.slabs.put_back_reserved(stack.into_place()) };
            self.reserved.update(|reserved| reserved + 1);
            self.taken.update(|count| count.saturating_sub(1));
        }
    }

    /// Gives up as many reservations as are old and spare.
    fn unreserve_old(&self, pool: &mut Pool) {
        let count = self.old_spare.get().min(self.reserved.get());
        if count > 0
            && let Ok(geometry) = Geometry::of_stack(self.size.get())
        {
            self.old_spare.update(|spare| spare - count);
            self.reserved.update(|reserved| reserved - count);
            pool.slabs.unreserve(geometry, count);
        }
    }

    /// Leaves at most `kept` spare, and returns how many have gone.
    fn shrink_to(&self, pool: &mut Pool, kept: usize) -> usize {
        let excess = self.all_spare().saturating_sub(kept);
        self.spare.set(self.all_spare() - excess);
        self.old_spare.set(excess);
        let oldest_first = iter::from_fn(|| self.warm.pop_old().or_else(|| self.warm.pop()));
        self.exchange_for_reservations(pool, oldest_first.take(excess));
        self.unreserve_old(pool);
        excess
    }
}

pub(crate) struct Cache {
    /// The first is for the kernel's default size.
    supplies: [Supply; STACK_SIZES],
    blocks: [Aged<UnusedBlock>; BlockSize::ALL.len()],
    /// Cached or in use, or more: a block may end its use elsewhere.
    blocks_taken: Cell<usize>,
}

/// Getting and keeping.
impl Cache {
    pub(crate) const fn new() -> Self {
        let mut supplies = [const { Supply::new(0) }; STACK_SIZES];
        supplies[0] = Supply::new(DEFAULT_SIZE);
        Self {
            supplies,
            blocks: [const { Aged::new() }; BlockSize::ALL.len()],
            blocks_taken: Cell::new(0),
        }
    }

    /// For a cache that has not been used.
    pub(crate) fn set_default_size(&mut self, size: usize) {
        self.supplies[0] = Supply::new(whole_pages(size));
    }

    pub(crate) fn default_size(&self) -> usize {
        self.supplies[0].size.get()
    }

    #[inline(always)]
    fn supply(&self, size: usize) -> Option<&Supply> {
        self.supplies.iter().find(|supply| supply.size.get() == size)
    }

    #[inline(always)]
    fn supply_for(&self, size: Option<usize>) -> Option<&Supply> {
        size.map_or(Some(&self.supplies[0]), |size| self.find_or_open_supply(whole_pages(size)))
    }

    fn find_or_open_supply(&self, size: usize) -> Option<&Supply> {
        let unused = || self.supplies[1..].iter().find(|supply| supply.is_empty());
        self.supply(size).or_else(|| {
            unused().inspect(|supply| supply.size.set(size)).inspect(|supply| supply.taken.set(0))
        })
    }

    /// Tries again without what is cached, which may hold the memory or the mappings that are lacking.
    #[inline(always)]
    fn retrying<T>(&self, get: impl Fn() -> Result<T>) -> Result<T> {
        get().or_else(|_| {
            self.clear();
            get()
        })
    }

    /// A stack of at least `size` bytes, or of the default size, from the process's pool.
    pub(crate) fn stack(&self, size: Option<usize>) -> Result<Stack> {
        self.retrying(|| Stack::new(size.unwrap_or(self.supplies[0].size.get())))
    }

    /// A block of at least `bytes`, with the promise of such a stack. `None` if no block is that large,
    /// or there is no supply for the stack.
    #[inline(always)]
    pub(crate) fn block_without_stack(
        &self,
        size: Option<usize>,
        bytes: usize,
    ) -> Option<Result<Block>> {
        let (block_size, supply) = (BlockSize::holding(bytes)?, self.supply_for(size)?);
        let memory = match supply.spare.get().checked_sub(1) {
            Some(spare) if let Some(memory) = self.blocks[block_size as usize].pop() => {
                supply.spare.set(spare);
                Ok(memory)
            }
            _ => self.get_memory_and_promise(supply, block_size),
        };
        // SAFETY: the memory is an unused block of that size.
        Some(
            memory.map(|memory| unsafe {
                Block::without_stack(memory.0, block_size, supply.size.get())
            }),
        )
    }

    #[inline(never)]
    fn get_memory_and_promise(&self, supply: &Supply, size: BlockSize) -> Result<UnusedBlock> {
        self.retrying(|| {
            supply.promise()?;
            let fresh = || {
                self.blocks_taken.update(|count| count.saturating_add(1));
                pool::lock().take_block(size).map(UnusedBlock)
            };
            let memory = self.blocks[size as usize].pop().map_or_else(fresh, Ok);
            memory.inspect_err(|_| supply.spare.update(|spare| spare + 1))
        })
    }

    pub(crate) fn block_with_stack(&self, size: Option<usize>) -> Result<Block> {
        let Some(supply) = self.supply_for(size) else {
            return self.stack(size).map(Stack::into_block);
        };
        let memory = self.get_memory_and_promise(supply, BlockSize::Smallest)?;
        match supply.take() {
            // SAFETY: the memory is an unused block of that size.
            Ok(stack) => unsafe {
                let block = Block::with_stack(memory.0, stack);
                block.header().mark_cached();
                Ok(block)
            },
            Err(error) => {
                supply.spare.update(|spare| spare + 1);
                self.blocks[BlockSize::Smallest as usize].push(memory);
                Err(error)
            }
        }
    }

    /// Gives `header` the stack that it was promised, and returns true, if that takes no system call.
    ///
    /// # Safety
    /// Here and below, `header` came from [`Cache::block_without_stack`], and has had no stack since.
    #[inline(always)]
    pub(crate) unsafe fn bind_warm(&self, header: &Header) -> bool {
        let stack = self.supply(header.size()).and_then(|supply| supply.warm.pop());
        // SAFETY: as the caller promises.
        stack.map(|stack| unsafe { header.bind(stack) }).is_some()
    }

    /// The same in any case. Aborts if the system refuses the guard, as it would a page.
    pub(crate) unsafe fn bind(&self, header: &Header) {
        match self.supply(header.size()).map_or(Err(Error::NoStorage), Supply::take) {
            // SAFETY: as the caller promises.
            Ok(stack) => unsafe { header.bind(stack) },
            Err(error) => overflow::report_no_stack(header, error),
        }
    }

    /// Takes back the stack of a mapped `header`, if that has one.
    ///
    /// # Safety
    /// No frame on the stack is live, and if the area is there, it is not used again.
    #[inline(always)]
    pub(crate) unsafe fn unbind(&self, header: &Header) {
        // SAFETY: as the caller promises.
        let Some(stack) = (unsafe { header.unbind() }) else { return };
        match self.supply(stack.size()) {
            Some(supply) => {
                supply.warm.push(stack);
                supply.spare.update(|spare| spare + 1);
            }
            None => pool::release_stack(stack),
        }
    }

    /// Caches `block` if it came from a cache, and otherwise drops it.
    #[inline(always)]
    pub(crate) fn keep(&self, block: Block) {
        if let Some(size) = block.header().cached_size() {
            // SAFETY: a block is unused.
            unsafe { self.unbind(block.header()) };
            self.blocks[size as usize].push(UnusedBlock(block.into_raw().cast()));
        }
    }
}

/// Giving back.
impl Cache {
    /// Whether there is anything to give back, here or in the process's pool.
    #[inline]
    pub(crate) fn has_unused(&self) -> bool {
        self.has_own_unused() || pool::needs_cleaning()
    }

    fn has_own_unused(&self) -> bool {
        self.supplies.iter().any(|supply| supply.all_spare() > 0)
            || !self.blocks.iter().all(Aged::is_empty)
    }

    /// Starts a period. What is not used before [`Cache::release_old`] is then old.
    pub(crate) fn age(&self) {
        for supply in &self.supplies {
            supply.warm.age();
            supply.old_spare.update(|spare| spare + supply.spare.take());
        }
        self.blocks.iter().for_each(Aged::age);
    }

    /// Gives some of what is old back to the system, and returns whether that was all.
    pub(crate) fn release_old(&self) -> bool {
        let pool = &mut *pool::lock();
        for supply in &self.supplies {
            supply.exchange_for_reservations(
                pool,
                iter::from_fn(|| supply.warm.pop_old()).take(ITEMS_PER_CALL),
            );
        }
        self.put_blocks_back(pool, Aged::pop_old, ITEMS_PER_CALL);
        // Clean only once all that is old is back, so that whole slabs can be unmapped.
        if self.supplies.iter().any(|supply| supply.warm.has_old())
            || self.blocks.iter().any(Aged::has_old)
        {
            return false;
        }
        self.supplies.iter().for_each(|supply| supply.unreserve_old(pool));
        pool.slabs.clean(SLABS_PER_CALL);
        pool.slabs.is_clean()
    }

    fn put_blocks_back(
        &self,
        pool: &mut Pool,
        pop: fn(&Aged<UnusedBlock>) -> Option<UnusedBlock>,
        most: usize,
    ) {
        for (blocks, size) in self.blocks.iter().zip(BlockSize::ALL) {
            for block in iter::from_fn(|| pop(blocks)).take(most) {
                // SAFETY: each list has unused blocks of its own size.
                unsafe { pool.put_block(block.0, size) };
                self.blocks_taken.update(|count| count.saturating_sub(1));
            }
        }
    }

    /// Puts all that is not promised back in the process's pool.
    pub(crate) fn clear(&self) {
        if self.has_own_unused() {
            self.shrink_to(0);
        }
    }

    /// Keeps the cache small, for when it may not be aged for a long time.
    #[inline]
    pub(crate) fn limit(&self) {
        let many_stacks = |supply: &Supply| supply.all_spare() > MOST_WITHOUT_AGEING;
        let many_blocks = self.blocks_taken.get() > MOST_BLOCKS_WITHOUT_AGEING;
        if self.supplies.iter().any(many_stacks)
            || many_blocks && !self.blocks.iter().all(Aged::is_empty)
        {
            self.shrink_to(MOST_WITHOUT_AGEING / 2);
        }
    }

    #[cold]
    fn shrink_to(&self, kept: usize) {
        let pool = &mut *pool::lock();
        let gone: usize = self.supplies.iter().map(|supply| supply.shrink_to(pool, kept)).sum();
        self.put_blocks_back(pool, Aged::pop, usize::MAX);
        // Mere reservations count toward none of the pool's limits, but take address space.
        if gone > pool::MOST_DIRTY_PLACES {
            pool.slabs.clean(usize::MAX)
        } else {
            pool.keep_limits()
        }
    }
}

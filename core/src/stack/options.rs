//! The settings that the builders of tasks and of coroutines share.

#![allow(unsafe_code)]

use super::{Header, Role, Stack};
use crate::base::Result;

#[derive(Debug, Default)]
pub(crate) struct Options<'a> {
    pub(crate) name: &'a str,
    pub(crate) size: Option<usize>,
    pub(crate) given: Option<Result<Stack>>,
    pub(crate) locals: usize,
    pub(crate) measure: bool,
}

impl Options<'_> {
    /// What [`Options::apply`] takes of an area in a control block, where it cannot fail. `None` if it
    /// needs the stack, or would fail.
    #[inline(always)]
    pub(crate) fn bytes_in_block(&self) -> Option<usize> {
        let needs_stack = self.given.is_some() || self.locals > 0 || self.measure;
        (!needs_stack && self.name.len() <= super::MAX_NAME).then_some(self.name.len())
    }

    /// # Safety
    /// Nothing runs on `header`'s stack yet.
    #[cfg_attr(not(bare_metal), inline(always))]
    #[cfg_attr(bare_metal, inline)]
    pub(crate) unsafe fn apply(&self, header: &Header, role: Role) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe {
            header.begin(role, self.name)?;
            if self.locals > 0 {
                header.reserve_locals(self.locals)?;
            }
            if self.measure {
                header.paint()?;
            }
        }
        Ok(())
    }
}

/// The builder methods that set a field `options`.
macro_rules! stack_options {
    ($lifetime:lifetime) => {
        /// Names it, in at most [`MAX_NAME`](crate::stack::MAX_NAME) bytes, for listeners, dumps
        /// and overflow reports. The name is copied.
        #[inline]
        pub fn name(mut self, name: &$lifetime str) -> Self {
            self.options.name = name;
            self
        }

        /// Asks for a stack of at least `bytes`.
        #[inline]
        pub fn stack_size(mut self, bytes: usize) -> Self {
            self.options.size = Some(bytes);
            self
        }

        /// Runs it on `stack`.
        #[inline]
        pub fn stack(mut self, stack: $crate::stack::Stack) -> Self {
            self.options.given = Some(Ok(stack));
            self
        }

        /// Sets `bytes` of the stack, at most 60 KiB, aside for its
        /// [locals](crate::coroutine_local), so that they need no heap. Each takes four words more
        /// than its value.
        #[inline]
        pub fn locals(mut self, bytes: usize) -> Self {
            self.options.locals = bytes;
            self
        }

        /// Records the stack's high-water mark. This writes, and so commits, the whole stack first.
        ///
        /// On firmware without a stack-limit register, a large frame can overflow and leave that paint
        /// alone. So each turn also sums the unused stack of other tasks, up to 8 KiB below this one,
        /// and interrupts note the stack pointer. If either shows an overflow, the mark is the whole
        /// size. The manual's page on firmware says what neither can see.
        #[inline]
        pub fn measure_stack(mut self) -> Self {
            $crate::base::usage::MEASURING.note();
            self.options.measure = true;
            self
        }
    };
}
pub(crate) use stack_options;

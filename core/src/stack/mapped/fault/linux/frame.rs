//! The frame that Linux pushes for a signal, and moving it to the interrupted stack.
//!
//! Our handler has to start on the signal stack. The program's may expect the interrupted one, which
//! is far larger. With the whole frame moved there, nothing is left on the signal stack. So that
//! handler can return, jump out, unwind or fault again, as if Linux had called it.

#![allow(unsafe_code)]

use core::mem::offset_of;
use core::ops::Range;
use core::ptr;

use libc::{siginfo_t, ucontext_t};

/// What an ABI lets code keep below its stack pointer, at most.
const RED_ZONE: usize = 128;
/// That of x86's `XSAVE` area, which is the strictest in any frame.
const ALIGNMENT: usize = 64;

/// The registers of the code that a signal has interrupted.
pub(super) struct Interrupted {
    stack_pointer: usize,
    pub(super) program_counter: usize,
}

impl Interrupted {
    /// # Safety
    /// `context` is that of a signal.
    pub(super) unsafe fn read(context: *const ucontext_t) -> Self {
        // SAFETY: as the caller promises.
        let _saved = unsafe { &(*context).uc_mcontext };
        let (sp, pc) = core::cfg_select! {
            target_arch = "x86_64" => {
                (_saved.gregs[libc::REG_RSP as usize], _saved.gregs[libc::REG_RIP as usize])
            }
            target_arch = "x86" => {
                (_saved.gregs[libc::REG_ESP as usize], _saved.gregs[libc::REG_EIP as usize])
            }
            target_arch = "aarch64" => { (_saved.sp, _saved.pc) }
            target_arch = "arm" => { (_saved.arm_sp, _saved.arm_pc) }
            target_arch = "riscv64" => { (_saved.__gregs[2], _saved.__gregs[0]) }
            _ => { (0_u8, 0_u8) }
        };
        Self { stack_pointer: sp as usize, program_counter: pc as usize }
    }

    /// Addresses throughout the place where this code would get a signal's frame.
    pub(super) fn room_for_frame(&self) -> impl Iterator<Item = usize> {
        /// From `<linux/auxvec.h>`.
        const AT_MINSIGSTKSZ: libc::c_ulong = 51;
        const STEP: usize = 1024;
        // SAFETY: it only reads a table. Older kernels have no entry, and smaller frames.
        let size = (unsafe { libc::getauxval(AT_MINSIGSTKSZ) } as usize).max(5 * STEP);
        (0..size + 2 * STEP).step_by(STEP).map(|depth| self.stack_pointer.saturating_sub(depth))
    }
}

/// A frame that is all there is on a signal stack.
pub(super) struct MovableFrame {
    bytes: Range<usize>,
    context: *mut ucontext_t,
    /// Where it would start on the interrupted stack.
    pub(super) destination: usize,
}

impl MovableFrame {
    /// The frame of a handler that was entered with the stack pointer `start`. `None` if it is on
    /// the interrupted stack already, or if another handler has called this one.
    ///
    /// # Safety
    /// `context` is that of a signal.
    pub(super) unsafe fn at(
        start: usize,
        info: *mut siginfo_t,
        context: *mut ucontext_t,
    ) -> Option<Self> {
        // On x86 a frame starts with the return address and, on 32 bits, three arguments.
        let is_start_of_frame = match () {
            _ if cfg!(target_arch = "x86_64") => start + 8 == context.addr(),
            _ if cfg!(target_arch = "x86") => start + 16 == info.addr(),
            _ => start == info.addr(),
        };
        // SAFETY: as the caller promises.
        let (stack, interrupted) =
            unsafe { ((*context).uc_stack, Interrupted::read(context).stack_pointer) };
        let (low, high) = (stack.ss_sp.addr(), stack.ss_sp.addr().wrapping_add(stack.ss_size));
        let holds = |pointer| low < pointer && pointer <= high;
        if !is_start_of_frame || !holds(start) || holds(interrupted) {
            return None;
        }
        let highest = interrupted.checked_sub(RED_ZONE + (high - start))?;
        let destination = highest.checked_sub(highest.wrapping_sub(start) % ALIGNMENT)?;
        Some(Self { bytes: start..high, context, destination })
    }

    /// Copies it to its destination, and returns the distance, which wraps. If there is no room, the
    /// fault kills the process, as Linux would have.
    ///
    /// # Safety
    /// The interrupted code keeps nothing below its red zone, as any signal handler assumes.
    pub(super) unsafe fn copy(self) -> usize {
        let distance = self.destination.wrapping_sub(self.bytes.start);
        let moved =
            |address: usize| ptr::with_exposed_provenance_mut(address.wrapping_add(distance));
        // SAFETY: as the caller promises. The pointer that is changed lies within the copy.
        unsafe {
            let source = ptr::with_exposed_provenance::<u8>(self.bytes.start);
            ptr::copy(source, moved(self.bytes.start), self.bytes.len());
            if let Some(pointer) = self.pointer_to_more_registers()
                && self.bytes.contains(&*pointer)
            {
                moved(pointer.addr()).cast::<usize>().write((*pointer).wrapping_add(distance));
            }
        }
        distance
    }

    /// Where it points to a later part of itself, which holds floating-point or vector registers.
    /// The layouts are those of `<asm/sigcontext.h>`.
    fn pointer_to_more_registers(&self) -> Option<*const usize> {
        let saved = self.context.wrapping_byte_add(offset_of!(ucontext_t, uc_mcontext));
        let word = |index| saved.cast::<usize>().cast_const().wrapping_add(index);
        match () {
            // `fpstate` follows the general registers.
            _ if cfg!(target_arch = "x86_64") => Some(word(23)),
            _ if cfg!(target_arch = "x86") => Some(word(19)),
            // `datap` of the record with `EXTRA_MAGIC`.
            _ if cfg!(target_arch = "aarch64") => self.word_of_record(word(36), 0x4558_5401, 1),
            // `datap` of the record with `RISCV_V_MAGIC`.
            _ if cfg!(target_arch = "riscv64") => self.word_of_record(word(97), 0x5346_5457, 6),
            _ => None,
        }
    }

    /// The word at `index` of the record with `magic`, in the list that starts at `record`. Each
    /// starts with a magic number and its size. An emulator may leave the list out.
    fn word_of_record(
        &self,
        mut record: *const usize,
        magic: u32,
        index: usize,
    ) -> Option<*const usize> {
        while self.bytes.contains(&record.wrapping_add(index).addr()) {
            // SAFETY: it lies within the frame.
            match unsafe { record.cast::<[u32; 2]>().read_unaligned() } {
                [_, 0] => break,
                [found, _] if found == magic => return Some(record.wrapping_add(index)),
                [_, size] => record = record.wrapping_byte_add(size as usize),
            }
        }
        None
    }
}

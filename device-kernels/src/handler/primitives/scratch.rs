//! Addresses in the block's scratch, for code whose every instruction counts.
//!
//! On the GPU one is 32 bits. The driver's compiler works a pointer into shared memory out afresh
//! wherever it is used, from two special registers that take tens of cycles to read.

use crate::abi;

/// An address in the scratch, or in the shard or the weights' cache behind it.
#[derive(Clone, Copy, PartialEq)]
pub struct Scratch {
    #[cfg(target_arch = "nvptx64")]
    start: u32,
    #[cfg(not(target_arch = "nvptx64"))]
    start: usize,
    /// From the start of the scratch.
    pub offset: u32,
}

impl Scratch {
    /// The start of the scratch.
    ///
    /// # Safety
    /// A handler is running, and on the GPU the whole warp calls this.
    #[inline(always)]
    pub unsafe fn start() -> Self {
        // SAFETY: the caller's promise.
        let start = unsafe { abi::scratch() };
        #[cfg(not(target_arch = "nvptx64"))]
        let start = start.expose_provenance();
        #[cfg(target_arch = "nvptx64")]
        let start = crate::platform::warp::uniform(crate::platform::shared_offset(start));
        Self { start, offset: 0 }
    }

    /// One that is never used.
    pub const NONE: Self = Self {
        start: 0,
        offset: 0,
    };

    /// The address `bytes` further on.
    #[inline(always)]
    pub fn plus(self, bytes: u32) -> Self {
        let offset = self.offset.wrapping_add(bytes);
        Self { offset, ..self }
    }

    /// The address of word `index` from here on.
    #[inline(always)]
    pub fn word(self, index: u32) -> Self {
        self.plus(4 * index)
    }

    #[cfg(target_arch = "nvptx64")]
    #[inline(always)]
    pub(super) fn address(self) -> u32 {
        self.start.wrapping_add(self.offset)
    }

    #[cfg(not(target_arch = "nvptx64"))]
    #[inline(always)]
    pub(super) fn address<T>(self) -> *mut T {
        core::ptr::with_exposed_provenance_mut(self.start + self.offset as usize)
    }

    /// One, two or four words.
    ///
    /// # Safety
    /// They are the caller's to read, and aligned to their size.
    #[inline(always)]
    pub unsafe fn read<const WORDS: usize>(self) -> [u32; WORDS] {
        // SAFETY: the caller's promise.
        unsafe {
            #[cfg(not(target_arch = "nvptx64"))]
            return self.address::<[u32; WORDS]>().read();
            #[cfg(target_arch = "nvptx64")]
            {
                use core::arch::asm;
                let (at, [mut a, mut b, mut c, mut d]) = (self.address(), [0; 4]);
                match WORDS {
                    1 => {
                        asm!("ld.shared.b32 {}, [{}];", out(reg32) a, in(reg32) at, options(readonly, nostack))
                    }
                    2 => {
                        asm!("ld.shared.v2.b32 {{{}, {}}}, [{}];", out(reg32) a, out(reg32) b, in(reg32) at, options(readonly, nostack))
                    }
                    _ => {
                        asm!("ld.shared.v4.b32 {{{}, {}, {}, {}}}, [{}];", out(reg32) a, out(reg32) b, out(reg32) c, out(reg32) d, in(reg32) at, options(readonly, nostack))
                    }
                }
                core::array::from_fn(|at| [a, b, c, d][at])
            }
        }
    }

    /// A key of a top-k, from here on.
    ///
    /// # Safety
    /// As for [`Scratch::read`].
    #[inline(always)]
    pub unsafe fn key(self, index: u32) -> u64 {
        // SAFETY: the caller's promise.
        let [low, high] = unsafe { self.plus(8 * index).read() };
        u64::from(low) | u64::from(high) << 32
    }

    /// # Safety
    /// As for [`Scratch::write`].
    #[inline(always)]
    pub unsafe fn set_key(self, index: u32, key: u64) {
        // SAFETY: the caller's promise.
        unsafe { self.plus(8 * index).write([key as u32, (key >> 32) as u32]) }
    }

    /// One or two words.
    ///
    /// # Safety
    /// They are the caller's to write, and aligned to their size.
    #[inline(always)]
    pub unsafe fn write<const WORDS: usize>(self, words: [u32; WORDS]) {
        // SAFETY: the caller's promise.
        unsafe {
            #[cfg(not(target_arch = "nvptx64"))]
            self.address::<[u32; WORDS]>().write(words);
            #[cfg(target_arch = "nvptx64")]
            {
                use core::arch::asm;
                let (at, a, b) = (self.address(), words[0], words[WORDS - 1]);
                match WORDS {
                    1 => {
                        asm!("st.shared.b32 [{}], {};", in(reg32) at, in(reg32) a, options(nostack))
                    }
                    _ => {
                        asm!("st.shared.v2.b32 [{}], {{{}, {}}};", in(reg32) at, in(reg32) a, in(reg32) b, options(nostack))
                    }
                }
            }
        }
    }
}

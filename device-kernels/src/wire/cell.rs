//! The 16-byte cell and the two fences that order cells across the bus.

#[cfg(not(loom))]
use core::{arch::asm, ptr::copy_nonoverlapping};

/// A cell's value. In a tagged cell the last word is the tag.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C, align(16))]
pub struct Words(pub [u32; 4]);

impl Words {
    /// The last word.
    #[inline(always)]
    pub const fn tag(&self) -> u32 {
        self.0[3]
    }
}

/// Sixteen bytes of shared memory, read and written in one relaxed access (E1).
///
/// On a host without atomic 16-byte access only each word is atomic, which is all that the fenced
/// form needs.
#[cfg(not(loom))]
#[repr(transparent)]
pub struct Cell(core::cell::UnsafeCell<Words>);

#[cfg(not(loom))]
// SAFETY: every shared access is one instruction, which acts as a relaxed atomic.
unsafe impl Sync for Cell {}

#[cfg(not(any(
    target_arch = "x86_64",
    target_arch = "aarch64",
    target_arch = "nvptx64"
)))]
compile_error!("warpmail supports x86-64 and aarch64 hosts");

/// A cell's accesses on the GPU, for each scope of coherence and kind of address.
#[cfg(target_arch = "nvptx64")]
macro_rules! accesses {
    ($($load:ident, $store:ident: $scope:literal;)*) => {impl Cell {$(
        #[inline(always)]
        pub fn $load(&self) -> Words {
            let (low, high): (u64, u64);
            // SAFETY: the address comes from a reference, and only a cluster's cells are not global.
            unsafe {
                asm!(
                    concat!("{{ .reg .b128 cell; ld.relaxed.", $scope, ".b128 cell, [{}]; mov.b128 {{{}, {}}}, cell; }}"),
                    in(reg64) self.0.get(), out(reg64) low, out(reg64) high, options(nostack),
                );
            }
            Words([low as u32, (low >> 32) as u32, high as u32, (high >> 32) as u32])
        }

        #[inline(always)]
        pub fn $store(&self, Words([a, b, c, d]): Words) {
            let pair = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
            // SAFETY: as for the load.
            unsafe {
                asm!(
                    concat!("{{ .reg .b128 cell; mov.b128 cell, {{{}, {}}}; st.relaxed.", $scope, ".b128 [{}], cell; }}"),
                    in(reg64) pair(a, b), in(reg64) pair(c, d), in(reg64) self.0.get(), options(nostack),
                );
            }
        }
    )*}};
}

#[cfg(target_arch = "nvptx64")]
accesses! {
    load, store: "sys.global";
    load_between_blocks, store_between_blocks: "gpu";
}

// Inline assembly, because the compiler may split or repeat a plain access.
#[cfg(not(any(loom, target_arch = "nvptx64")))]
impl Cell {
    /// Reads the cell.
    #[inline(always)]
    pub fn load(&self) -> Words {
        // SAFETY: the address comes from a reference, and both types are 16 plain bytes.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            {
                let value: core::arch::x86_64::__m128i;
                asm!("movdqa {}, [{}]", out(xmm_reg) value, in(reg) self.0.get(), options(readonly, nostack, preserves_flags));
                core::mem::transmute::<core::arch::x86_64::__m128i, Words>(value)
            }
            #[cfg(target_arch = "aarch64")]
            {
                let (low, high): (u64, u64);
                asm!("ldp {}, {}, [{}]", out(reg) low, out(reg) high, in(reg) self.0.get(), options(readonly, nostack, preserves_flags));
                core::mem::transmute::<[u64; 2], Words>([low, high])
            }
        }
    }

    /// Writes the cell.
    #[inline(always)]
    pub fn store(&self, value: Words) {
        // SAFETY: as in `load`, and the words are in an `UnsafeCell`.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            {
                let value = core::mem::transmute::<Words, core::arch::x86_64::__m128i>(value);
                asm!("movdqa [{}], {}", in(reg) self.0.get(), in(xmm_reg) value, options(nostack, preserves_flags));
            }
            #[cfg(target_arch = "aarch64")]
            {
                let [low, high] = core::mem::transmute::<Words, [u64; 2]>(value);
                asm!("stp {}, {}, [{}]", in(reg) low, in(reg) high, in(reg) self.0.get(), options(nostack, preserves_flags));
            }
        }
    }
}

// On the GPU these are only as coherent as its own blocks need.
#[cfg(not(target_arch = "nvptx64"))]
impl Cell {
    pub(crate) fn load_between_blocks(&self) -> Words {
        self.load()
    }

    pub(crate) fn store_between_blocks(&self, value: Words) {
        self.store(value);
    }
}

#[cfg(not(loom))]
impl Cell {
    /// Copies `bytes` to the cells that start at `first`.
    ///
    /// # Safety
    /// There are that many cells, and the protocol keeps the other side off them.
    #[inline(always)]
    pub unsafe fn write_bytes(first: *const Self, bytes: &[u8]) {
        // SAFETY: the caller's promise.
        unsafe { copy_nonoverlapping(bytes.as_ptr(), first.cast_mut().cast(), bytes.len()) }
    }

    /// Fills `bytes` from the cells that start at `first`.
    ///
    /// # Safety
    /// As for [`Cell::write_bytes`].
    #[inline(always)]
    pub unsafe fn read_bytes(first: *const Self, bytes: &mut [u8]) {
        // SAFETY: the caller's promise.
        unsafe { copy_nonoverlapping(first.cast(), bytes.as_mut_ptr(), bytes.len()) }
    }
}

/// loom has no 16-byte atomic, so a modelled cell is an atomic index into every value it has held.
#[cfg(loom)]
#[derive(Default)]
pub struct Cell {
    current: super::atomic::AtomicU32,
    history: std::sync::Mutex<std::vec::Vec<Words>>,
}

#[cfg(loom)]
#[allow(
    missing_docs,
    clippy::missing_safety_doc,
    reason = "documented on the shipped twin"
)]
impl Cell {
    pub fn load(&self) -> Words {
        match self.current.load(super::atomic::Ordering::Relaxed) {
            0 => Words::default(),
            version => self.history.lock().unwrap()[version as usize - 1],
        }
    }

    pub fn store(&self, value: Words) {
        let mut history = self.history.lock().unwrap();
        history.push(value);
        let version = history.len() as u32;
        drop(history);
        self.current
            .store(version, super::atomic::Ordering::Relaxed);
    }

    pub unsafe fn write_bytes(first: *const Self, bytes: &[u8]) {
        for (index, chunk) in bytes.chunks(16).enumerate() {
            let mut words = Words::default();
            bytemuck::bytes_of_mut(&mut words.0)[..chunk.len()].copy_from_slice(chunk);
            // SAFETY: the caller's promise.
            unsafe { &*first.add(index) }.store(words);
        }
    }

    pub unsafe fn read_bytes(first: *const Self, bytes: &mut [u8]) {
        for (index, chunk) in bytes.chunks_mut(16).enumerate() {
            // SAFETY: the caller's promise.
            let words = unsafe { &*first.add(index) }.load();
            chunk.copy_from_slice(&bytemuck::bytes_of(&words.0)[..chunk.len()]);
        }
    }
}

/// Orders the reads before it ahead of every access after it, for the whole system.
#[inline(always)]
pub fn acquire() {
    #[cfg(target_arch = "nvptx64")]
    // SAFETY: a fence has no operands. The runtime replaces this placeholder with a one-way fence,
    // or with a full one on a GPU that lacks those.
    unsafe {
        asm!("warpmail.acquire;");
    }
    #[cfg(not(target_arch = "nvptx64"))]
    super::atomic::fence(super::atomic::Ordering::Acquire);
}

/// Orders every access before it ahead of the writes after it, for the whole system.
#[inline(always)]
pub fn release() {
    #[cfg(target_arch = "nvptx64")]
    // SAFETY: as in `acquire`.
    unsafe {
        asm!("warpmail.release;");
    }
    #[cfg(not(target_arch = "nvptx64"))]
    super::atomic::fence(super::atomic::Ordering::Release);
}

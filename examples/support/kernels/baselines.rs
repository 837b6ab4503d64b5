//! The kernels that warpmail is measured against. They use nothing of warpmail.
//!
//! This is the root of a crate for `nvptx64-nvidia-cuda`; `cargo ptx` compiles it to
//! `ptx/baselines.ptx`. The host side of each kernel is in `src/baselines/`.
//!
//! Every kernel trusts its caller for the sizes that its comment gives.
#![no_std]
#![feature(abi_ptx, asm_experimental_arch, stdarch_nvptx)]

use core::arch::nvptx::{_block_dim_x, _block_idx_x, _syncthreads, _thread_idx_x};
use core::arch::{asm, global_asm};

#[path = "../baselines/layout.rs"]
mod layout;

use layout::{FENCED_CELLS_PER_THREAD, FIELDS, PAYLOAD_OFFSET, STOP};

/// A resident kernel ends by itself this long after its last request.
const IDLE_LIMIT_NS: u64 = 5_000_000_000;

type Cell = [u32; 4];

global_asm!(".shared .align 4 .u32 fenced_number;");

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: ends the calling thread and touches no memory.
    unsafe { asm!("exit;", options(noreturn)) }
}

macro_rules! word_access {
    ($load:ident = $ld:literal, $store:ident = $st:literal) => {
        unsafe fn $load(from: *const u32) -> u32 {
            let word;
            // SAFETY: the caller passes the address of a word in global memory.
            unsafe { asm!(concat!($ld, " {}, [{}];"), out(reg32) word, in(reg64) from) };
            word
        }

        unsafe fn $store(to: *mut u32, word: u32) {
            // SAFETY: the caller passes the address of a word in global memory.
            unsafe { asm!(concat!($st, " [{}], {};"), in(reg64) to, in(reg32) word) };
        }
    };
}

word_access!(
    load = "ld.relaxed.sys.global.u32",
    store = "st.relaxed.sys.global.u32"
);
word_access!(
    acquire = "ld.acquire.sys.global.u32",
    release = "st.release.sys.global.u32"
);

unsafe fn load_cell(from: *const Cell) -> Cell {
    let (a, b, c, d);
    // SAFETY: the caller passes the address of an aligned cell in global memory.
    unsafe {
        asm!(
            "ld.relaxed.sys.global.v4.u32 {{{}, {}, {}, {}}}, [{}];",
            out(reg32) a, out(reg32) b, out(reg32) c, out(reg32) d, in(reg64) from,
        );
    }
    [a, b, c, d]
}

unsafe fn store_cell(to: *mut Cell, [a, b, c, d]: Cell) {
    // SAFETY: the caller passes the address of an aligned cell in global memory.
    unsafe {
        asm!(
            "st.relaxed.sys.global.v4.u32 [{}], {{{}, {}, {}, {}}};",
            in(reg64) to, in(reg32) a, in(reg32) b, in(reg32) c, in(reg32) d,
        );
    }
}

fn now_ns() -> u64 {
    let time;
    // SAFETY: reads a special register.
    unsafe { asm!("mov.u64 {}, %globaltimer;", out(reg64) time) };
    time
}

fn thread_in_grid() -> usize {
    // SAFETY: reads special registers.
    unsafe { (_block_idx_x() * _block_dim_x() + _thread_idx_x()) as usize }
}

/// Ends a resident kernel whose host has gone quiet. It reads the timer once in 256 polls.
struct IdleLimit {
    polls: u32,
    served: u32,
    end: u64,
}

impl IdleLimit {
    fn new() -> Self {
        Self {
            polls: 0,
            served: 0,
            end: now_ns() + IDLE_LIMIT_NS,
        }
    }

    /// `served` is any number that changes with each request.
    fn is_over(&mut self, served: u32) -> bool {
        self.polls = self.polls.wrapping_add(1);
        if self.polls % 256 != 0 {
            return false;
        }
        let now = now_ns();
        if served != self.served {
            self.served = served;
            self.end = now + IDLE_LIMIT_NS;
        }
        now > self.end
    }
}

/// One thread echoes one word whenever it changes.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn word_pingpong(request: *const u32, reply: *mut u32) {
    let (mut seen, mut idle) = (0, IdleLimit::new());
    while !idle.is_over(seen) {
        // SAFETY: `request` is one word.
        let number = unsafe { load(request) };
        if number == STOP {
            return;
        }
        if number != seen {
            seen = number;
            // SAFETY: `reply` is one word.
            unsafe { store(reply, number) };
        }
    }
}

/// Copies this thread's share of `cells` cells. All loads go out before the first store, so the
/// copy waits for the bus once.
unsafe fn copy_strided(from: *const Cell, to: *mut Cell, cells: usize, stride: usize) {
    let first = thread_in_grid();
    let mut held = [[0; 4]; FENCED_CELLS_PER_THREAD];
    for (turn, cell) in held.iter_mut().enumerate() {
        if first + turn * stride < cells {
            // SAFETY: the caller passes `cells` cells on each side.
            *cell = unsafe { load_cell(from.add(first + turn * stride)) };
        }
    }
    for (turn, cell) in held.iter().enumerate() {
        if first + turn * stride < cells {
            // SAFETY: as above.
            unsafe { store_cell(to.add(first + turn * stride), *cell) };
        }
    }
}

/// One block acquires a number, copies `cells` cells of payload, and releases the number.
///
/// The block has at least `cells / FENCED_CELLS_PER_THREAD` threads.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn fenced_ring(request: *const u32, reply: *mut u32, cells: u32) {
    let (mut seen, mut idle) = (0, IdleLimit::new());
    let first = thread_in_grid();
    // SAFETY: both sides hold a number and, at `PAYLOAD_OFFSET`, `cells` cells. Every thread
    // reaches both barriers, which also order the accesses to `fenced_number`.
    unsafe {
        let from = request.byte_add(PAYLOAD_OFFSET).cast::<Cell>();
        let to = reply.byte_add(PAYLOAD_OFFSET).cast::<Cell>();
        let stride = _block_dim_x() as usize;
        loop {
            if first == 0 {
                let number = loop {
                    match acquire(request) {
                        number if number != seen => break number,
                        _ if idle.is_over(seen) => break STOP,
                        _ => {}
                    }
                };
                asm!("st.shared.u32 [fenced_number], {};", in(reg32) number);
            }
            _syncthreads();
            asm!("ld.shared.u32 {}, [fenced_number];", out(reg32) seen);
            if seen == STOP {
                return;
            }
            if cells as usize > stride {
                copy_strided(from, to, cells as usize, stride);
            } else if first < cells as usize {
                store_cell(to.add(first), load_cell(from.add(first)));
            }
            _syncthreads();
            if first == 0 {
                release(reply, seen);
            }
        }
    }
}

/// One thread copies `FIELDS` volatile words to device memory one by one, and adds one to a
/// counter in host memory if the first has changed. The word after them stops it.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn field_by_field(
    request: *const u32,
    counter: *mut u32,
    staged: *mut u32,
) {
    let (mut seen, mut idle) = (0, IdleLimit::new());
    // SAFETY: `request` and `staged` hold more than `FIELDS` words, and `counter` one.
    unsafe {
        while !idle.is_over(seen) {
            for field in 0..FIELDS {
                store(staged.add(field), load(request.add(field)));
            }
            let number = load(staged);
            if number != seen {
                seen = number;
                store(counter, load(counter).wrapping_add(1));
            } else if load(request.add(FIELDS)) == STOP {
                return;
            }
        }
    }
}

/// Each thread owns one cell of a ring, and echoes it whenever its last word is the next lap.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn raw_stream(requests: *const Cell, replies: *mut Cell) {
    let (mut lap, mut idle) = (1, IdleLimit::new());
    let index = thread_in_grid();
    while !idle.is_over(lap) {
        // SAFETY: both rings hold one cell for each thread of the grid.
        let cell = unsafe { load_cell(requests.add(index)) };
        if cell[3] == STOP {
            return;
        }
        if cell[3] == lap {
            // SAFETY: as above.
            unsafe { store_cell(replies.add(index), cell) };
            lap += 1;
        }
    }
}

/// Copies `words` words, one a thread.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn copy_words(from: *const u32, to: *mut u32, words: u32) {
    let index = thread_in_grid();
    if index < words as usize {
        // SAFETY: both sides hold `words` words.
        unsafe { *to.add(index) = *from.add(index) };
    }
}

/// Stores its argument in a flag.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn set_flag(flag: *mut u32, number: u32) {
    // SAFETY: `flag` is one word.
    unsafe { store(flag, number) };
}

/// Copies a word to a flag. A graph needs this form, since its arguments are fixed.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn copy_flag(from: *const u32, flag: *mut u32) {
    // SAFETY: each is one word.
    unsafe { store(flag, load(from)) };
}

//! Kernels of a program that shares the GPU with warpmail. `cargo ptx` compiles them to
//! `ptx/neighbour.ptx`, and `src/neighbour.rs` launches them.
#![no_std]
#![feature(abi_ptx, asm_experimental_arch)]

use core::arch::asm;
use core::mem::MaybeUninit;

const STACK_WORDS: usize = 2048;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: ends the calling thread and touches no memory.
    unsafe { asm!("exit;", options(noreturn)) }
}

fn now_ns() -> u64 {
    let now;
    // SAFETY: it only reads a register.
    unsafe { asm!("mov.u64 {}, %globaltimer;", out(reg64) now) };
    now
}

/// Each block keeps its SM's arithmetic units busy for `ns` nanoseconds.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn busy(out: *mut f32, ns: u64) {
    let (start, mut value) = (now_ns(), 1.0_f32);
    while now_ns() - start < ns {
        (0..64).for_each(|_| value = value * 0.999 + 1.0);
    }
    // SAFETY: the host passes a word that nobody reads.
    unsafe { out.write_volatile(value) };
}

/// Needs more local memory than a context has at first.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn deep_stack(out: *mut u32, count: u32) {
    let mut stack = MaybeUninit::<[u32; STACK_WORDS]>::uninit();
    let (words, last) = (
        stack.as_mut_ptr().cast::<u32>(),
        count as usize % STACK_WORDS,
    );
    // SAFETY: the indices are within the array and written first, and `out` is as in `busy`.
    unsafe {
        (0..=last).for_each(|index| words.add(index).write_volatile(index as u32));
        out.write_volatile(words.add(last / 2).read_volatile());
    }
}

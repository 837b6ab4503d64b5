//! The kernels of start-up and of a lease, and the timing of the scouts' turns. A lease's block is
//! 256 by 2 threads: the workers, and eight polling warps.

use core::ptr::dangling;
use core::sync::atomic::Ordering::Relaxed;

use super::check_push::check_push;
use crate::platform::{self, cycles, warp, workers};
use crate::serve::execute::leave;
use crate::serve::execute::workers::Worker;
use crate::serve::grid::{blocks, members};
use crate::serve::lease::block::BlockState;
use crate::serve::lease::hand_over as lease;
use crate::serve::poll::control::ControlWarp;
use crate::serve::poll::follower;
use crate::serve::poll::scout::{PollResult, Scout};
use crate::wire::{COPY_CELLS, Launch, NARROW_CELLS, OVERFLOW_LINE, PushCheck, WIDE_COPIES};

/// Taken for a read of host memory until the control warp has timed some.
const FIRST_READ_CYCLES: u32 = 2400;
/// Turns of the control warp that go into one measurement.
const SAMPLES: u32 = 256;
/// The longest pause between two turns of a polling warp: about 20 us.
const PAUSE_CYCLES: u32 = 40_000;

unsafe extern "C" {
    fn warpmail_v1_init(state: *mut u8);
    fn warpmail_v1_describe(out: *mut u8, capacity: u32) -> u32;
}

/// One thread writes the manifest's length, and from byte 16 on as much of it as fits.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn warpmail_describe(out: *mut u8, capacity: u32) {
    // SAFETY: the host passes `capacity` bytes, at least 16.
    unsafe {
        (*BlockState::current().info.ptr()).launch.lanes = 0;
        out.cast::<u32>()
            .write(warpmail_v1_describe(out.add(16), capacity - 16))
    };
}

/// One thread for each block initialises its state, and then counts itself in `done`.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn warpmail_prepare(launch: Launch, done: *mut u32) {
    // SAFETY: the host passes live, zeroed memory and a word for each block.
    unsafe {
        (*BlockState::current().info.ptr()).launch.lanes = 0;
        warpmail_v1_init(launch.state(platform::block_index()));
        done.add(platform::block_index() as usize).write(1);
    }
}

/// One thread tests memory that the host writes through the bus.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn warpmail_check_push(check: PushCheck) {
    // SAFETY: the host keeps the memory until the kernel has ended.
    unsafe { check_push(&check) }
}

/// Fails the running request. The runtime's guards call this in place of a function that would
/// overflow the stack.
#[unsafe(no_mangle)]
unsafe extern "C" fn warpmail_overflow() {
    // SAFETY: only a program's code has guards, and the empty name needs no bytes.
    unsafe { leave::panic(BlockState::current(), dangling(), 0, OVERFLOW_LINE) };
    platform::exit()
}

/// One lease.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn warpmail_serve(launch: Launch) {
    let block = BlockState::current();
    if launch.lanes == 0 {
        take_every_register(launch.pages);
    }
    let index = launch.first_block + platform::block_index();
    let follower = platform::has_grid() && index >= launch.lanes;
    if platform::has_cluster() && launch.clustered != 0 {
        blocks::wipe_cluster_cells(block);
    }
    if !platform::polls() {
        lease::wipe_staging(block, &launch);
    }
    if !platform::polls() && workers::first() {
        // SAFETY: the host keeps the memory until the lease has left, and the others wait below.
        unsafe { lease::set_up(block, &launch, index) };
        set_rate(block, block.saved().read_cycles.load(Relaxed));
        let serves = if follower {
            members::join(block)
        } else {
            lease::arrive(block)
        };
        block.ending.turned_away.set(u32::from(!serves));
    }
    // SAFETY: every thread of the block gets here.
    unsafe { core::arch::asm!("barrier.sync 12;") };
    if warp::uniform(block.ending.turned_away.get()) != 0 {
        return;
    }
    // A shuffled value tells the compiler that whole warps take each branch.
    let role = warp::uniform(u32::from(platform::polls()) * (1 + workers::thread() as u32 / 32));
    if role > 0 {
        match role {
            1 if follower => members::watch_for_closing(block),
            _ if follower => {}
            1 => watch(block),
            _ if role - 2 < launch.scouts => poll(block, role as usize - 2, launch.scouts),
            _ => {}
        }
        // A block's shared memory goes with its last thread, and the others may still post to it.
        if role == 1 && block.clustered() {
            platform::cluster::sync();
        }
        return;
    }
    Worker::start(block);
    let worker = Worker::new(block);
    loop {
        if follower {
            follower::await_job(block);
        } else {
            workers::await_job();
        }
        if !worker.work(block) {
            leave::finish(block);
            platform::exit();
        }
    }
}

/// Never runs, but makes a block need all of an SM's registers, however few its program does. A
/// neighbour's block would otherwise fit beside it, and the SM favours whichever came first: a
/// busy one starves the next lease for as long as it lasts.
#[inline(always)]
fn take_every_register(address: u64) -> ! {
    macro_rules! load_all_then_store_all {
        ($($name:ident)*) => {
            core::arch::asm!(
                "{{",
                $(concat!(".reg .v4 .b32 held_", stringify!($name), ";"),)*
                $(concat!("ld.volatile.global.v4.b32 held_", stringify!($name), ", [{0}];"),)*
                $(concat!("st.volatile.global.v4.b32 [{0}], held_", stringify!($name), ";"),)*
                "}}",
                in(reg64) address,
                options(nostack),
            )
        };
    }
    // SAFETY: it never runs.
    unsafe { load_all_then_store_all!(a b c d e f g h i j k l m n o p q r s t u v w x y z A B C) };
    platform::exit()
}

/// Scouts take turns once in each period, which must outlast a read or they miss every other turn.
#[inline(always)]
fn set_rate(block: &BlockState, read_cycles: u32) {
    let read = if read_cycles == 0 {
        FIRST_READ_CYCLES
    } else {
        read_cycles
    };
    let period = (read + read / 8) / block.info().launch.turns.max(1);
    block.polling.rate.store(u32::MAX / period.max(1), Relaxed);
}

#[inline(always)]
fn watch(block: &BlockState) {
    let (mut control, mut turns, mut fastest) = (ControlWarp::NEW, 0_u32, u32::MAX);
    loop {
        pause(block);
        let start = cycles();
        if control.turn(block) == PollResult::Left {
            return;
        }
        // The fastest turn is the link's own time, whatever else was using it meanwhile.
        fastest = fastest.min(cycles().wrapping_sub(start));
        turns += 1;
        if turns % SAMPLES == 0 {
            if workers::first() {
                // A new rate shifts every scout's turn, so small changes are ignored.
                let known = &block.saved().read_cycles;
                if known.load(Relaxed).abs_diff(fastest) > fastest / 16 {
                    known.store(fastest, Relaxed);
                    set_rate(block, fastest);
                }
            }
            fastest = u32::MAX;
        }
    }
}

#[inline(always)]
fn poll(block: &BlockState, index: usize, scouts: u32) {
    let mut scout = Scout::new(block, index);
    let share = |scouts: u32| u32::MAX / scouts * index as u32;
    // Only the bus is slowed by wide reads.
    let wide_scouts = match block.info().launch.pushed {
        0 => scouts.min(WIDE_COPIES as u32),
        _ => scouts,
    };
    let (narrow_share, wide_share) = (share(scouts), share(wide_scouts));
    while warp::uniform(block.ending.leaving.load(Relaxed)) == 0 {
        pause(block);
        let width = warp::uniform(block.polling.width.load(Relaxed));
        let rate = warp::uniform(block.polling.rate.load(Relaxed));
        if width as usize <= NARROW_CELLS {
            await_turn(rate, narrow_share);
            scout.look::<1>(block, width);
        } else if index < wide_scouts as usize {
            await_turn(rate - rate / 16, wide_share);
            scout.look::<{ COPY_CELLS / 32 }>(block, width);
        } else {
            platform::relax();
        }
    }
}

/// Stays off the bus while a request runs whose reply is likely to need a fence. With a read of the
/// same SM on its way, such a request takes a microsecond longer.
#[inline(always)]
fn pause(block: &BlockState) {
    let paused = || block.claim.peek() == (block.polling.paused_for.load(Relaxed), true);
    if warp::uniform(paused().into()) != 0 {
        let start = cycles();
        while warp::uniform((paused() & (cycles().wrapping_sub(start) < PAUSE_CYCLES)).into()) != 0
        {
            platform::relax();
        }
    }
}

/// Waits until a phase that gains `rate` each cycle passes `share`. It depends only on the SM's
/// clock, so scouts keep their spacing without talking to each other.
#[inline(always)]
fn await_turn(rate: u32, share: u32) {
    let phase = || cycles().wrapping_mul(rate).wrapping_sub(share);
    let mut last = phase();
    // A scout that is a little late goes at once. Were it to wait, slow reads would make all of
    // them skip every other period.
    while last >= u32::MAX / 4 {
        let now = phase();
        if now < last {
            return;
        }
        last = now;
    }
}

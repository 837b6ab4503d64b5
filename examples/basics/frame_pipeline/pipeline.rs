//! Frames go to the GPU, are padded and filtered there, and come back.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use warpmail::{Builder, DeviceBuffer, DeviceInfo, Error, MappedBuffer, Pitched, Program, Runtime};

use super::handlers::{Blur, Video, WINDOW};

pub const WIDTH: usize = 1921;
pub const HEIGHT: usize = 1080;

/// What one frame needs on its way: itself, its padded and its filtered copy, and the result.
type Buffers = (
    Pitched<MappedBuffer<u32>>,
    Pitched<DeviceBuffer<u32>>,
    DeviceBuffer<u32>,
    MappedBuffer<u32>,
);

/// Starts the filter on most of `gpu`, or on the CPU backend.
pub fn start(builder: Builder, gpu: Option<&DeviceInfo>) -> Result<Runtime, Error> {
    // SAFETY: `cargo ptx` compiles the file from `handlers.rs`, which is safe Rust.
    let program = unsafe { Program::from_ptx::<Video>(include_str!("../ptx/frame_pipeline.ptx")) };
    let blocks = gpu.map_or(1, |gpu| (gpu.sm_count().saturating_sub(5) * 3 / 4).max(1));
    builder.grid_blocks(blocks).start(program)
}

/// The picture, of which only the first pixel changes from frame to frame.
fn pixel(frame: u32, x: usize, y: usize) -> u32 {
    match (x, y) {
        (0, 0) => frame * (WINDOW * WINDOW) as u32,
        (WIDTH.., _) | (_, HEIGHT..) => 0,
        _ => ((x * 7) ^ (y * 13)) as u32,
    }
}

fn blurred(frame: u32, index: usize) -> u32 {
    let window = (0..WINDOW * WINDOW).map(|n| {
        pixel(
            frame,
            index % WIDTH + n % WINDOW,
            index / WIDTH + n / WINDOW,
        )
    });
    window.sum::<u32>() / (WINDOW * WINDOW) as u32
}

fn buffers(runtime: &Runtime) -> Result<Buffers, Error> {
    let mut frame = Pitched::new(runtime.mapped_buffer(WIDTH * HEIGHT)?, WIDTH, HEIGHT, WIDTH)?;
    for (y, row) in frame.rows_mut().enumerate() {
        row.iter_mut()
            .enumerate()
            .for_each(|(x, place)| *place = pixel(0, x, y));
    }
    let padded = runtime.device_buffer_2d(WIDTH + WINDOW - 1, HEIGHT + WINDOW - 1)?;
    Ok((
        frame,
        padded,
        runtime.device_buffer(WIDTH * HEIGHT)?,
        runtime.mapped_buffer(WIDTH * HEIGHT)?,
    ))
}

/// Filters `frames` frames, `depth` of them at a time. Returns the frames per second and how many
/// came back wrong. The first pixel of each is checked, and every pixel of the last few.
pub fn run(runtime: &Runtime, frames: u32, depth: usize) -> Result<(f64, u64), Error> {
    let blur = runtime.client::<Blur>()?;
    // Only for compute-sanitizer, which rejects memory that is newer than the running kernel.
    let pause = runtime.pause(Duration::from_secs(10))?;
    let mut idle: Vec<_> = (0..depth)
        .map(|_| Ok((0, buffers(runtime)?)))
        .collect::<Result<_, Error>>()?;
    drop(pause);
    let (mut flying, mut wrong, mut next) = (VecDeque::new(), 0, 1);
    let start = Instant::now();
    loop {
        while next <= frames
            && let Some((_, mut buffers)) = idle.pop()
        {
            buffers
                .0
                .rows_mut()
                .take(1)
                .for_each(|row| row[0] = pixel(next, 0, 0));
            // Returns at once. While this frame is copied in, another is filtered or copied out.
            let ticket = runtime.chain(buffers, |chain, (frame, padded, filtered, result)| {
                chain
                    .copy_padded(frame, padded, 0)
                    .call(&blur, &(), (padded, filtered))
                    .copy(filtered, result)
            })?;
            flying.push_back((next, ticket));
            next += 1;
        }
        let Some((number, ticket)) = flying.pop_front() else {
            break;
        };
        let ((), buffers) = ticket.wait()?;
        wrong += u64::from(buffers.3[0] != blurred(number, 0));
        idle.push((number, buffers));
    }
    let rate = f64::from(frames) / start.elapsed().as_secs_f64();
    for (number, (.., result)) in idle.iter().filter(|(number, _)| *number > 0) {
        wrong +=
            u64::from((0..WIDTH * HEIGHT).any(|index| result[index] != blurred(*number, index)));
    }
    Ok((rate, wrong))
}

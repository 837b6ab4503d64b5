//! Baselines that launch a kernel for each request.

use std::sync::atomic::Ordering::Release;

use anyhow::Result;

use super::Link;
use crate::cuda::Gpu;
use crate::{RoundTrip, echo};

/// Queues `copy_words` over `bytes` bytes, rounded up to whole words.
///
/// # Safety
/// `link` was made for `copy_words` and `bytes`, and both addresses are of its memory.
#[inline]
unsafe fn queue_copy(link: &Link, [from, to]: [u64; 2], bytes: usize) -> Result<()> {
    let words = bytes.div_ceil(4) as u32;
    let threads = words.clamp(1, 256);
    let (blocks, arguments) = (words.div_ceil(threads).max(1), [from, to, words.into()]);
    // SAFETY: passed on to the caller.
    unsafe { link.stream.launch(&link.kernel, blocks, threads, arguments) }
}

/// Launches a kernel on mapped memory, and synchronises its stream.
pub fn launch_sync(gpu: &Gpu, bytes: usize) -> Result<impl RoundTrip + use<>> {
    let link = Link::new(gpu, "copy_words", bytes.next_multiple_of(4))?;
    Ok(echo(vec![0; bytes], move |request, reply| {
        // SAFETY: the host touches the memory only before the launch and after the wait.
        unsafe {
            link.request.write(0, request);
            queue_copy(&link, link.addresses(), bytes)?;
            link.stream.synchronize()?;
            link.reply.read(0, reply);
        }
        Ok(())
    }))
}

/// Copies in, launches, copies out and synchronises, all on one stream with pinned memory.
pub fn copy_launch_copy(gpu: &Gpu, bytes: usize) -> Result<impl RoundTrip + use<>> {
    let link = Link::new(gpu, "copy_words", bytes.next_multiple_of(4))?;
    let [input, output] = link.on_device.each_ref().map(|memory| memory.address());
    Ok(echo(vec![0; bytes], move |request, reply| {
        // SAFETY: all four buffers hold `bytes` bytes, and the host touches them only before the
        // first copy and after the wait.
        unsafe {
            link.request.write(0, request);
            link.stream.copy_in(input, link.request.host(), bytes)?;
            queue_copy(&link, [input, output], bytes)?;
            link.stream.copy_out(link.reply.host(), output, bytes)?;
            link.stream.synchronize()?;
            link.reply.read(0, reply);
        }
        Ok(())
    }))
}

/// Launches a kernel that stores its argument in a mapped flag, and spins on that flag.
pub fn launch_spin(gpu: &Gpu) -> Result<impl RoundTrip + use<>> {
    let link = Link::new(gpu, "set_flag", 4)?;
    Ok(echo(0u32, move |&number, reply| {
        let arguments = [link.reply.address(), number.into()];
        // SAFETY: the kernel takes a flag and a number, and `link` waits for it when dropped.
        unsafe { link.stream.launch(&link.kernel, 1, 1, arguments)? };
        link.await_word(reply)
    }))
}

/// Launches a graph of one kernel that copies a mapped word to a flag, and spins on that flag.
pub fn graph_spin(gpu: &Gpu) -> Result<impl RoundTrip + use<>> {
    let link = Link::new(gpu, "copy_flag", 4)?;
    let graph = link.stream.capture(|stream| {
        // SAFETY: the kernel takes two words.
        unsafe { stream.launch(&link.kernel, 1, 1, link.addresses()) }
    })?;
    Ok(echo(0u32, move |&number, reply| {
        link.request.words()[0].store(number, Release);
        // SAFETY: `link` owns what the graph uses, and waits for it when dropped.
        unsafe { link.stream.launch_graph(&graph)? };
        link.await_word(reply)
    }))
}

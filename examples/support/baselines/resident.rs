//! Baselines whose kernel is already running.

use std::sync::atomic::Ordering::Release;

use anyhow::{Result, ensure};
use warpmail::__PushedMemory as PushedMemory;

use super::Link;
use super::layout::{FENCED_CELLS_PER_THREAD, FIELDS, PAYLOAD_OFFSET, STOP};
use crate::cuda::Gpu;
use crate::{RoundTrip, echo};

/// The size of a [`field_by_field`] request.
pub const FIELD_BY_FIELD_BYTES: usize = FIELDS * 4;

const MOST_THREADS: usize = 1024;

/// One word each way and one polling thread: the least that a resident kernel can do.
pub fn word_pingpong(gpu: &Gpu) -> Result<impl RoundTrip + use<>> {
    let link = Link::new(gpu, "word_pingpong", 4)?;
    // SAFETY: the kernel takes two words, which `link` keeps until it has ended.
    unsafe { link.stream.launch(&link.kernel, 1, 1, link.addresses())? };
    Ok(echo(0u32, move |&number, reply| {
        link.request.words()[0].store(number, Release);
        link.await_word(reply)
    }))
}

/// The same, with the request's word in the memory of GPU `ordinal`.
pub fn word_pushed(gpu: &Gpu, ordinal: usize) -> Result<impl RoundTrip + use<>> {
    let pushed = PushedLink {
        word: PushedMemory::new(ordinal, 4)?,
        link: Link::new(gpu, "word_pingpong", 4)?,
    };
    pushed.send(0);
    let (link, request) = (&pushed.link, pushed.word.device());
    // SAFETY: the kernel takes two words, which `pushed` keeps until it has ended.
    unsafe {
        link.stream
            .launch(&link.kernel, 1, 1, [request, link.reply.address()])?
    };
    Ok(echo(0u32, move |&number, reply| {
        pushed.send(number);
        pushed.link.await_word(reply)
    }))
}

struct PushedLink {
    /// First, since dropping it waits for the kernel.
    link: Link,
    word: PushedMemory,
}

impl PushedLink {
    #[inline]
    fn send(&self, number: u32) {
        // SAFETY: the memory is aligned, and holds a word.
        unsafe { self.word.host().cast::<u32>().write_volatile(number) };
        PushedMemory::flush();
    }
}

impl Drop for PushedLink {
    fn drop(&mut self) {
        self.send(STOP);
    }
}

/// The textbook mailbox: payload, release, number; then acquire, payload. Its kernel knows the
/// size at launch, and has a thread for each 16 bytes, as far as one block goes.
pub fn fenced_ring(gpu: &Gpu, bytes: usize) -> Result<impl RoundTrip + use<>> {
    let limit = MOST_THREADS * FENCED_CELLS_PER_THREAD * 16;
    ensure!(bytes <= limit, "{bytes} bytes is over the limit of {limit}");
    let cells = bytes.div_ceil(16);
    let threads = cells.next_multiple_of(32).clamp(32, MOST_THREADS) as u32;
    let link = Link::new(gpu, "fenced_ring", PAYLOAD_OFFSET + cells * 16)?;
    let [request, reply] = link.addresses();
    let arguments = [request, reply, cells as u64];
    // SAFETY: each side holds a number and `cells` cells, which `link` keeps until the end.
    unsafe { link.stream.launch(&link.kernel, 1, threads, arguments)? };
    let mut answered = 0;
    Ok(echo(vec![0; bytes], move |request, reply| {
        // SAFETY: the kernel reads the payload only after it has seen the next number.
        unsafe { link.request.write(PAYLOAD_OFFSET, request) };
        link.request.words()[0].store(answered % (STOP - 1) + 1, Release);
        link.await_word(&mut answered)?;
        // SAFETY: the kernel has released its number, and writes nothing until the next request.
        unsafe { link.reply.read(PAYLOAD_OFFSET, reply) };
        Ok(())
    }))
}

/// The common first attempt: one thread reads ten volatile fields one by one, then counts the
/// request in host memory.
pub fn field_by_field(gpu: &Gpu) -> Result<impl RoundTrip + use<>> {
    let link = Link::new(gpu, "field_by_field", FIELD_BY_FIELD_BYTES + 4)?;
    let [request, counter] = link.addresses();
    let arguments = [request, counter, link.on_device[0].address()];
    // SAFETY: all three hold more than `FIELDS` words, and outlive the kernel.
    unsafe { link.stream.launch(&link.kernel, 1, 1, arguments)? };
    Ok(echo(0u32, move |&number, count| {
        for field in link.request.words()[..FIELDS].iter().rev() {
            field.store(number, Release);
        }
        link.await_word(count)
    }))
}

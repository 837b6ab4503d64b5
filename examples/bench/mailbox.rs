//! Round trips through the built-in operations, shared by several commands.

use anyhow::Result;
use warpmail::builtin::{Echo, Ping, ShortEcho};
use warpmail::{Builder, Client, Message, Operation, Program, Runtime};
use warpmail_examples::{Case, Harness, Payload, RoundTrip, Sampler, Timer, baselines, echo};

/// Other sizes up to this go through [`ShortEcho`], and larger ones through [`Echo`].
const SHORT_BYTES: usize = 384;
/// The size of a [`Ping`].
pub const PING_BYTES: usize = size_of::<[u64; 6]>();

/// A case on a runtime with the built-in program.
pub fn builtin<'a>(
    name: &str,
    bytes: usize,
    harness: &Harness,
    visit: impl Fn(&Runtime, &mut Timer) -> Result<()> + 'a,
) -> Case<'a> {
    Case::served(name, bytes, harness.builder(), Program::builtin(), visit)
}

/// The row that most ratios are taken against.
pub fn word_pingpong(harness: &Harness) -> Case<'_> {
    Case::baseline("word-pingpong", 4, harness, baselines::word_pingpong)
}

/// The least that a pushed request can take.
pub fn word_pushed(harness: &Harness) -> Case<'_> {
    let ordinal = harness.options().device.unwrap_or(0);
    Case::baseline("word-pushed", 4, harness, move |gpu| {
        baselines::word_pushed(gpu, ordinal)
    })
    .only_if_pushing(harness)
}

/// The row that stands in for other mailboxes.
pub fn fenced_ring(harness: &Harness, bytes: usize) -> Case<'_> {
    Case::baseline("fenced-ring", bytes, harness, move |gpu| {
        baselines::fenced_ring(gpu, bytes)
    })
}

/// An operation that returns its fixed-size message.
pub trait EchoesWords: Operation<Input = Self::Words, Output = Self::Words, Buffers = ()> {
    type Words: Message;
}

impl<T: Message, O: Operation<Input = T, Output = T, Buffers = ()>> EchoesWords for O {
    type Words = T;
}

/// One blocking call of an echo whose message is `WORDS` words long.
pub fn echo_words<O: EchoesWords, const WORDS: usize>(client: Client<O>) -> impl RoundTrip {
    echo([0; WORDS], move |request, reply| {
        *reply = bytemuck::cast(client.call(bytemuck::cast_ref(request))?);
        Ok(())
    })
}

/// One blocking call of an echo of bytes, into a reused `Vec`.
pub fn echo_bytes<O>(client: Client<O>, bytes: usize) -> impl RoundTrip
where
    O: Operation<Input = [u8], Output = [u8], Buffers = ()>,
{
    echo(vec![0; bytes], move |request, reply| {
        Ok(client.call_into(request, reply)?)
    })
}

/// The row `mailbox`: blocking calls.
pub fn blocking(harness: &Harness, bytes: usize) -> Case<'static> {
    blocking_on("mailbox", harness.builder(), bytes)
}

/// The row `mailbox-pushed`: the same with requests in the GPU's memory.
pub fn pushed(harness: &Harness, bytes: usize) -> Case<'_> {
    blocking_on("mailbox-pushed", harness.pushed_builder(), bytes).only_if_pushing(harness)
}

fn blocking_on(name: &str, builder: Builder, bytes: usize) -> Case<'static> {
    Case::served(
        name,
        bytes,
        builder,
        Program::builtin(),
        move |runtime, timer| match bytes {
            PING_BYTES => timer.time(|| Ok(echo_words::<Ping, 6>(runtime.client()?))),
            ..=SHORT_BYTES => timer.time(|| Ok(echo_bytes::<ShortEcho>(runtime.client()?, bytes))),
            _ => timer.time(|| Ok(echo_bytes::<Echo>(runtime.client()?, bytes))),
        },
    )
}

/// The row `mailbox-async`: calls awaited by a task on tokio.
pub fn awaited(harness: &Harness, bytes: usize) -> Case<'static> {
    builtin("mailbox-async", bytes, harness, move |runtime, timer| {
        timer.time_each([runtime], |runtime, sampler| {
            if bytes == PING_BYTES {
                let client = runtime.client::<Ping>()?;
                on_tokio(sampler, [0; 6], async |words| {
                    client.call_async(words).await
                })
            } else {
                let client = runtime.client::<Echo>()?;
                on_tokio(sampler, vec![0; bytes], async |b| {
                    client.call_async(b).await
                })
            }
        })
    })
}

fn on_tokio<T: Payload>(
    sampler: &mut Sampler,
    mut request: T,
    call: impl AsyncFn(&T) -> Result<T, warpmail::Error>,
) -> Result<()> {
    let tokio = tokio::runtime::Builder::new_current_thread().build()?;
    tokio.block_on(async {
        while let Some(number) = sampler.next_request() {
            request.fill(number);
            let start = sampler.start();
            let reply = call(&request).await?;
            let took = start.elapsed();
            sampler.record(took, reply == request);
        }
        Ok(())
    })
}

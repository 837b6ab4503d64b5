//! Buffers, transfers and parameters.

mod arguments;
mod chains;
mod fairness;
mod ownership;
mod params;
mod pools;
#[path = "../../programs/buffers.rs"]
mod program;
mod shapes;
mod stale;

use std::fmt::Debug;

use warpmail::{Buffer, BufferError, Builder, ErrorKind, MappedBuffer, Message, Program, Runtime};

fn start(builder: Builder) -> Runtime {
    // SAFETY: `cargo ptx` builds that file from this program.
    let program = unsafe { Program::from_ptx::<program::Data>(warpmail_tests::ptx("buffers")) };
    builder.start(program).unwrap()
}

fn runtime() -> Runtime {
    start(warpmail_tests::builder())
}

fn mapped<T: Message>(runtime: &Runtime, elements: &[T]) -> MappedBuffer<T> {
    let mut buffer = runtime.mapped_buffer(elements.len()).unwrap();
    buffer.copy_from_slice(elements);
    buffer
}

/// The `len` elements of any buffer, and the buffer.
fn download<B: Buffer>(runtime: &Runtime, buffer: B, len: usize) -> (Vec<B::Element>, B) {
    let host = runtime.mapped_buffer(len).unwrap();
    let ((), (buffer, host)) = runtime.copy(buffer, host).unwrap().wait().unwrap();
    (host.to_vec(), buffer)
}

/// Checks that nothing ran, for a reason that `words` are part of, and returns the buffers.
#[track_caller]
fn refused<T: Debug, B>(result: Result<T, BufferError<B>>, kind: ErrorKind, words: &str) -> B {
    let failed = result.unwrap_err();
    assert_eq!(
        (failed.kind(), failed.error().may_have_run()),
        (kind, false),
        "{failed}"
    );
    assert!(failed.to_string().contains(words), "{failed}");
    failed.into_buffers().expect("the buffers come back")
}

/// The rounds of a race, of which a GPU is fast enough for the full million.
fn rounds() -> u32 {
    if warpmail_tests::on_gpu() {
        1_000_000
    } else {
        20_000
    }
}

//! The inner chain would write a buffer that it does not own, and could outlast.
use warpmail::{MappedBuffer, Runtime};

fn run(runtime: Runtime, buffer: MappedBuffer<u32>) {
    _ = runtime.chain(buffer, |outer, view| {
        _ = runtime.chain((), |inner, ()| inner.fill(view, 1));
        outer
    });
}

fn main() {}

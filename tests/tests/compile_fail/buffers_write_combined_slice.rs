//! Reads through a slice of write-combined memory would be very slow, and easy to make by accident.
use warpmail::WriteCombinedBuffer;

fn read(buffer: &WriteCombinedBuffer<u32>) -> &[u32] {
    buffer
}

fn write(buffer: &mut WriteCombinedBuffer<u32>) {
    buffer[0] += 1;
}

fn main() {}

//! The host would race with the device for the buffer's elements.
use warpmail::{Client, MappedBuffer, Operation, Out, Runtime};

fn in_a_request<O: Operation<Input = (), Buffers = (Out<u32>,)>>(client: Client<O>, mut buffer: MappedBuffer<u32>) {
    let _ticket = client.submit_with(&(), buffer);
    buffer[0] = 1;
}

fn in_a_transfer(runtime: Runtime, buffer: MappedBuffer<u32>) {
    let elements = &buffer[..];
    let _ticket = runtime.fill(buffer, 1);
    println!("{elements:?}");
}

fn main() {}

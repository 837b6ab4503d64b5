//! A handler would write weights that others are reading, or be given a host address.
use warpmail::{Client, MappedBuffer, Operation, Out, SharedBuffer};

fn shared<O: Operation<Input = (), Buffers = (Out<u32>,)>>(client: Client<O>, weights: SharedBuffer<u32>) {
    _ = client.submit_with(&(), weights);
}

fn address<O: Operation<Input = (), Buffers = (Out<u32>,)>>(client: Client<O>, buffer: MappedBuffer<u32>) {
    _ = client.submit_with(&(), buffer.as_ptr() as u64);
}

fn main() {}

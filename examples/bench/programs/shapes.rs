//! Echoes of a narrow struct, of a wide one, and of any bytes by a whole block.

use warpmail::{Block, Failure, Reply, Thread};

warpmail::message! {
    pub struct TwoFields {
        pub a: u64,
        pub b: u64,
    }

    pub struct TenFields {
        pub a: u64,
        pub b: u64,
        pub c: u64,
        pub d: u64,
        pub e: u64,
        pub f: u64,
        pub g: u64,
        pub h: u64,
        pub i: u64,
        pub j: u64,
    }
}

fn echo<T: Copy>(_: &mut Thread<Shapes>, input: &T, output: &mut T) -> Result<(), Failure> {
    *output = *input;
    Ok(())
}

fn block_echo(cx: &mut Block<Shapes>, input: &[u8], reply: Reply<u8>) -> Result<(), Failure> {
    cx.reply_with(reply, input)
}

warpmail::program! {
    pub struct Shapes;
    thread Narrow(TwoFields) -> TwoFields = echo;
    thread Wide(TenFields) -> TenFields = echo;
    block BlockEcho([u8]) -> [u8] = block_echo;
}

//! The serve loop would not give these handlers their requests in the form that they ask for.
use warpmail::{Block, Failure, Grid, In, Shared, Thread};

fn on_thread(_: &mut Thread<Narrow>, _: &[u8], _: &mut ()) -> Result<(), Failure> {
    Ok(())
}

warpmail::program! {
    struct Narrow;
    thread Read([u8]) -> () = on_thread, zero_copy;
}

fn on_block(_: &mut Block<Wide>, _: &u8, _: Shared<()>) -> Result<(), Failure> {
    Ok(())
}

warpmail::program! {
    struct Wide;
    block Misspelt(u8) -> () = on_block, zerocopy;
}

fn on_grid(_: &mut Grid<Whole>, _: &[u8], _: Shared<[u8]>, _: &[u8]) -> Result<(), Failure> {
    Ok(())
}

warpmail::program! {
    struct Whole;
    grid Many(u8, In<u8>) -> u8 = on_grid, batched;
}

fn on_slices(_: &mut Grid<Uneven>, _: &[u8], _: Shared<[u8]>) -> Result<(), Failure> {
    Ok(())
}

warpmail::program! {
    struct Uneven {
        max_batch: 9,
    }
    grid AnyLength([u8]) -> u8 = on_slices, batched;
}

fn main() {}

//! A grid-wide request that does nothing.

use warpmail::{Failure, Grid, Shared};

fn nothing(_: &mut Grid<Idle>, _: &(), _: Shared<()>) -> Result<(), Failure> {
    Ok(())
}

warpmail::program! {
    pub struct Idle;
    grid Nothing(()) -> () = nothing;
}

//! A filter that the whole grid runs.

use warpmail::{Failure, Grid, In2d, Out, Rows, Shared, Spread};

/// A pixel becomes the mean of the square of this size that starts at it.
pub const WINDOW: usize = 3;

fn blur(
    cx: &mut Grid<Video>,
    _: &(),
    _: Shared<()>,
    padded: Rows<u32>,
    mut out: Spread<u32>,
) -> Result<(), Failure> {
    // The padding spares the edges any special case.
    let width = (padded.width() - (WINDOW - 1)) as u32;
    cx.for_each_across(&mut out, |index, pixel| {
        let (x, y) = (
            (index as u32 % width) as usize,
            (index as u32 / width) as usize,
        );
        let rows: [&[u32]; WINDOW] =
            core::array::from_fn(|row| &padded.row(y + row)[x..x + WINDOW]);
        *pixel = rows.into_iter().flatten().sum::<u32>() / (WINDOW * WINDOW) as u32;
    });
    Ok(())
}

warpmail::program! {
    /// Filters for frames.
    pub struct Video;
    /// Blurs a frame that is padded on the right and below.
    grid Blur((), In2d<u32>, Out<u32>) -> () = blur;
}

//! A block's share of a product, on the CPU: one sum for each row, from the same layout as the GPU's.

use core::marker::PhantomData;

use crate::handler::primitives::matrix::{Number, Shaped};
use crate::handler::primitives::part::Stored;
use crate::handler::primitives::scratch::Scratch;

/// A matrix that is ready to multiply.
pub struct Held<S>(*const u8, PhantomData<S>);

/// The word that stands for a recurrent layer's output.
#[inline(always)]
pub fn encode(_: Number, output: f32) -> u32 {
    output.to_bits()
}

impl<S> Clone for Held<S> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<S> Copy for Held<S> {}

impl<S: Shaped> Held<S> {
    /// # Safety
    /// The matrix is stored there.
    #[inline(always)]
    pub unsafe fn load(matrix: Stored) -> Self {
        Self(matrix.in_device, PhantomData)
    }

    /// Leaves the sums of the product with `inputs`.
    ///
    /// # Safety
    /// There is an input for each column, and `sums` has room for the matrix's.
    pub unsafe fn times(self, inputs: *const f32, sums: Scratch) {
        let matrix = S::matrix();
        // SAFETY: the caller's promise.
        let inputs = unsafe { core::slice::from_raw_parts(inputs, matrix.columns) };
        let rows = matrix.groups() * matrix.tile_batches * matrix.tiles * matrix.pairs * 2;
        for row in 0..rows {
            let mut columns = [0.0; 16];
            for (step, inputs) in inputs.chunks(16).enumerate() {
                let first = self.0.wrapping_add(matrix.offset(row, step));
                for (column, (sum, input)) in columns.iter_mut().zip(inputs).enumerate() {
                    let at = first.wrapping_add(matrix.within_step(column));
                    // SAFETY: that is a weight of the matrix.
                    let bits = unsafe {
                        match S::NUMBER {
                            Number::F32 => at.cast::<u32>().read(),
                            _ => at.cast::<u16>().read().into(),
                        }
                    };
                    *sum += S::NUMBER.widen(bits) * input;
                }
            }
            // SAFETY: the caller's promise.
            unsafe {
                sums.word(row as u32)
                    .write([columns.iter().sum::<f32>().to_bits()])
            };
        }
    }

    /// The same for the words of a recurrent layer's outputs.
    ///
    /// # Safety
    /// As for [`Held::times`].
    pub unsafe fn times_outputs(self, words: Scratch, sums: Scratch) {
        // SAFETY: the caller's promise.
        unsafe { self.times(words.address(), sums) }
    }
}

/// The whole sums of the rows of `unit`, which has `gates`, and then zeros.
///
/// # Safety
/// A product has left its sums there.
#[inline(always)]
#[allow(clippy::extra_unused_type_parameters, reason = "the GPU's needs it")]
pub unsafe fn sums_of<S: Shaped>(sums: Scratch, unit: u32, gates: u32) -> [f32; 4] {
    [0, 1, 2, 3].map(|gate| match gate < gates {
        // SAFETY: the caller's promise.
        true => f32::from_bits(unsafe { sums.word(unit * gates + gate).read::<1>() }[0]),
        false => 0.0,
    })
}

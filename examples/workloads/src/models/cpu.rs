//! The models on one CPU core, with the widest vectors that it has.
//!
//! No model fits the first cache, so reading the weights is most of the time. They are therefore kept as
//! `f16` wherever the CPU can widen those.

use pulp::{Arch, Simd, WithSimd};
use warpmail::F16;

use super::Outputs;
use super::network::{Matrix, Network};
use crate::vectors::{sigmoid, tanh};

/// The rows whose sums are in registers at once.
const STRIP: usize = 64;

/// A strip's weights for one column, or its sums.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Strip<T>([T; STRIP]);

/// A matrix, strip by strip. The rows of each gate are padded to whole strips.
enum Packed {
    #[cfg(target_arch = "x86_64")]
    Half(Vec<Strip<F16>>),
    Single(Vec<Strip<f32>>),
}

#[cfg(target_arch = "x86_64")]
mod half {
    use std::arch::x86_64::*;

    use super::{F16, STRIP, Strip};

    pub fn is_quick() -> bool {
        is_x86_feature_detected!("f16c") && is_x86_feature_detected!("fma")
    }

    macro_rules! products {
        ($($name:ident, $features:literal, $lanes:literal: $splat:ident, $widen:ident, $fma:ident;)*) => {$(
            #[target_feature(enable = $features)]
            fn $name(sums: &mut [f32; STRIP], columns: &[Strip<F16>], inputs: &[f32]) {
                // Odd and even columns have sums of their own, which hides the latency of an addition.
                let mut held: [[_; STRIP / $lanes]; 2] = [bytemuck::cast(*sums), bytemuck::cast([0.0_f32; STRIP])];
                let add = |held: &mut [_; STRIP / $lanes], column: &Strip<F16>, input: f32| {
                    for (sum, weights) in held.iter_mut().zip(column.0.as_chunks::<$lanes>().0) {
                        *sum = $fma($widen(bytemuck::cast(*weights)), $splat(input), *sum);
                    }
                };
                let ((pairs, rest), (both, last)) = (columns.as_chunks::<2>(), inputs.as_chunks::<2>());
                for (pair, both) in pairs.iter().zip(both) {
                    add(&mut held[0], &pair[0], both[0]);
                    add(&mut held[usize::from($lanes == 16)], &pair[1], both[1]);
                }
                rest.iter().zip(last).for_each(|(column, input)| add(&mut held[0], column, *input));
                let [even, odd]: [[f32; STRIP]; 2] = bytemuck::cast(held);
                *sums = std::array::from_fn(|at| even[at] + odd[at]);
            }
        )*};
    }

    products! {
        with_avx512, "avx512f", 16: _mm512_set1_ps, _mm512_cvtph_ps, _mm512_fmadd_ps;
        with_avx, "f16c,fma", 8: _mm256_set1_ps, _mm256_cvtph_ps, _mm256_fmadd_ps;
    }

    /// # Safety
    /// The CPU [`is_quick`].
    pub unsafe fn add_product(sums: &mut [f32; STRIP], columns: &[Strip<F16>], inputs: &[f32]) {
        // SAFETY: the CPU has the features.
        unsafe {
            match is_x86_feature_detected!("avx512f") {
                true => with_avx512(sums, columns, inputs),
                false => with_avx(sums, columns, inputs),
            }
        }
    }
}

/// `value` of each row of `units` times `gates`, in strips.
fn strips<T>(
    units: usize,
    gates: usize,
    value: impl Fn(Option<usize>) -> T,
) -> impl Iterator<Item = Strip<T>> {
    let each = units.div_ceil(STRIP);
    (0..gates * each).map(move |strip| {
        let unit = |at| Some(strip % each * STRIP + at).filter(|unit| *unit < units);
        Strip(std::array::from_fn(|at| {
            value(unit(at).map(|unit| strip / each * units + unit))
        }))
    })
}

impl Packed {
    fn new(matrix: &Matrix, units: usize) -> Self {
        let (gates, columns) = (matrix.rows() / units, matrix.columns);
        let rows = strips(units, gates, |row| row.unwrap_or(usize::MAX));
        let all =
            rows.flat_map(|rows| (0..columns).map(move |at| rows.0.map(|row| matrix.at(row, at))));
        #[cfg(target_arch = "x86_64")]
        if half::is_quick() {
            return Self::Half(all.map(|strip| Strip(strip.map(F16::from_f32))).collect());
        }
        Self::Single(all.map(Strip).collect())
    }

    #[inline(always)]
    fn add_product(&self, sums: &mut [Strip<f32>], inputs: &[f32]) {
        for (strip, Strip(sums)) in sums.iter_mut().enumerate() {
            let columns = strip * inputs.len()..(strip + 1) * inputs.len();
            match self {
                #[cfg(target_arch = "x86_64")]
                // SAFETY: `new` has checked that.
                Self::Half(all) => unsafe { half::add_product(sums, &all[columns], inputs) },
                Self::Single(all) => {
                    for (column, input) in all[columns].iter().zip(inputs) {
                        *sums = std::array::from_fn(|at| sums[at] + column.0[at] * input);
                    }
                }
            }
        }
    }
}

struct Layer {
    input: Packed,
    own: Option<Packed>,
    units: usize,
    bias: Vec<Strip<f32>>,
    sums: Vec<Strip<f32>>,
    memories: Vec<Strip<f32>>,
    outputs: Vec<f32>,
}

/// The `cpu` baseline.
pub struct OneCore {
    arch: Arch,
    layers: Vec<Layer>,
}

impl OneCore {
    pub(super) fn new(network: &Network) -> Self {
        let layers = network.0.iter().map(|layer| {
            let (units, gates) = (layer.units(), layer.bias.len() / layer.units());
            let bias = Vec::from_iter(strips(units, gates, |row| {
                row.map_or(0.0, |row| layer.bias[row])
            }));
            Layer {
                input: Packed::new(&layer.input, units),
                own: layer.own.as_ref().map(|own| Packed::new(own, units)),
                units,
                sums: bias.clone(),
                bias,
                memories: strips(units, 1, |_| 0.0).collect(),
                outputs: vec![0.0; units.next_multiple_of(STRIP)],
            }
        });
        Self {
            arch: Arch::new(),
            layers: layers.collect(),
        }
    }

    /// Takes one step. [`OneCore::catch_up`] must come before the next.
    pub fn step(&mut self, inputs: &[f32]) -> Outputs {
        self.arch.dispatch(Step(&mut self.layers, inputs))
    }

    /// Does the half of the next step that needs no input.
    pub fn catch_up(&mut self) {
        for layer in &mut self.layers {
            layer.sums.copy_from_slice(&layer.bias);
            if let Some(own) = &layer.own {
                own.add_product(&mut layer.sums, &layer.outputs[..layer.units]);
            }
        }
    }
}

struct Step<'a>(&'a mut [Layer], &'a [f32]);

impl WithSimd for Step<'_> {
    type Output = Outputs;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Outputs {
        let (Self(layers, mut inputs), mut outputs) = (self, Outputs::default());
        let count = layers.len();
        for (index, layer) in layers.iter_mut().enumerate() {
            layer.input.add_product(&mut layer.sums, inputs);
            let each = layer.memories.len();
            let strips = layer
                .memories
                .iter_mut()
                .zip(layer.outputs.chunks_mut(STRIP));
            for (strip, (memories, outputs)) in strips.enumerate() {
                if layer.own.is_none() {
                    let least = if index + 1 < count { 0.0 } else { f32::MIN };
                    outputs.copy_from_slice(&layer.sums[strip].0.map(|sum| sum.max(least)));
                    continue;
                }
                let memories = S::as_mut_simd_f32s(&mut memories.0).0.iter_mut();
                for (at, (memory, output)) in
                    memories.zip(S::as_mut_simd_f32s(outputs).0).enumerate()
                {
                    let gate =
                        |gate: usize| S::as_simd_f32s(&layer.sums[gate * each + strip].0).0[at];
                    let fresh = simd.mul_f32s(sigmoid(simd, gate(0)), tanh(simd, gate(2)));
                    *memory = simd.mul_add_e_f32s(sigmoid(simd, gate(1)), *memory, fresh);
                    *output = simd.mul_f32s(sigmoid(simd, gate(3)), tanh(simd, *memory));
                }
            }
            inputs = &layer.outputs[..layer.units];
        }
        outputs[..inputs.len()].copy_from_slice(inputs);
        outputs
    }
}

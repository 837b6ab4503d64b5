//! The building blocks that need no weights.
#![forbid(unsafe_code)]

use warpmail::nn::{Activation, Ranked, exp, top_k_scratch};
use warpmail::{Block, Failure, Grid, Reply, Shared};

type Outcome = Result<(), Failure>;

pub const ACTIVATIONS: [Activation; 7] = [
    Activation::None,
    Activation::Relu,
    Activation::LeakyRelu(0.125),
    Activation::Sigmoid,
    Activation::Tanh,
    Activation::Silu,
    Activation::Gelu,
];
pub const MOST_BLOCKS: usize = 37;
pub const MOST_EACH: usize = 300;

warpmail::message! {
    pub struct Best {
        pub one: [Ranked; 1],
        pub seven: [Ranked; 7],
        pub most: [Ranked; 32],
        /// `u64::MAX` for none.
        pub arg_max: u64,
    }
}

/// Each activation, and then `exp`.
fn activate(cx: &mut Block<Scores>, inputs: &[f32], reply: Reply<[f32; 8]>) -> Outcome {
    let mut out = cx.reply(reply, inputs.len())?;
    cx.for_each(&mut out, |at, out| {
        let [a, b, c, d, e, f, g] = ACTIVATIONS.map(|activation| activation.of(inputs[at]));
        *out = [a, b, c, d, e, f, g, exp(inputs[at])];
    });
    Ok(())
}

fn softmax(cx: &mut Block<Scores>, inputs: &[f32], reply: Reply<f32>) -> Outcome {
    let mut out = cx.reply(reply, inputs.len())?;
    cx.copy(inputs, &mut out);
    cx.softmax(&mut out);
    Ok(())
}

fn rank(cx: &mut Block<Scores>, scores: &[f32], mut out: Shared<Best>) -> Outcome {
    let (one, seven, most) = (
        cx.top_k::<1>(scores)?,
        cx.top_k::<7>(scores)?,
        cx.top_k::<32>(scores)?,
    );
    let arg_max = cx.arg_max(scores).map_or(u64::MAX, |at| at as u64);
    cx.copy(&one[..], &mut out.part(|out| &out.one[..]));
    cx.copy(&seven[..], &mut out.part(|out| &out.seven[..]));
    cx.copy(&most[..], &mut out.part(|out| &out.most[..]));
    cx.once(&mut out, |out| out.arg_max = arg_max);
    Ok(())
}

/// The best of the scores, of their negatives, and of their whole parts.
fn rank_shards(
    cx: &mut Grid<Scores>,
    scores: &[f32],
    mut out: Shared<[[Ranked; 4]; 3]>,
) -> Outcome {
    let each = scores.len() / cx.blocks();
    cx.for_each_shard(|block, rank, mut first| {
        block.once(&mut first, |first| *first = (rank * each) as u32);
        Ok(())
    })?;
    let best = cx.top_k_of_shards::<4, 3>(each, |&first, at| {
        let score = scores[first as usize + at];
        [score, -score, score as i32 as f32]
    })?;
    cx.copy(&best[..], &mut out.part(|out| &out[..]));
    Ok(())
}

warpmail::program! {
    pub struct Scores {
        shard: u32,
        scratch: top_k_scratch(4, 3, MOST_EACH, MOST_BLOCKS),
    }
    block Activate([f32]) -> [[f32; 8]] = activate;
    block Softmax([f32]) -> [f32] = softmax;
    block Rank([f32]) -> Best = rank;
    grid RankShards([f32]) -> [[Ranked; 4]; 3] = rank_shards;
}

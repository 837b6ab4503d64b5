//! What only Rust handlers have: layers, the grid's new methods, and another crate's types.
#![no_std]

use core::marker::PhantomData;
use core::net::Ipv4Addr;

use warpmail::nn::{
    Activation, Context, Dense, Gru, LayerNorm, Loaded, Lstm, Ranked, Table, top_k_scratch,
};
use warpmail::{Bf16, Block, F16, Failure, Grid, Message, Reply, Shared, Thread};

type Done = Result<(), Failure>;

warpmail::weights! {
    pub struct Net {
        items: Table<[[f32; 4]; 2]> = "items.weight",
        first: Dense<f32, 4, 4> = "0",
        norm: LayerNorm<4>,
        head: Dense<F16, 4, 4, false>,
        lstm: Lstm<F16, 4, 4, 2>,
        gru: Gru<Bf16, 4, 4, 1, false>,
    }
}

#[derive(Message)]
#[message(mirrors = core::ops::Bound<u32>)]
pub enum Bound {
    Included(u32),
    Excluded(u32),
    Unbounded,
}

#[derive(Message, Clone, Debug, PartialEq)]
pub struct Rule {
    #[message(via = u32)]
    pub address: Ipv4Addr,
    #[message(via = [Bound; 2])]
    pub ports: [core::ops::Bound<u32>; 2],
    pub sizes: (usize, isize, i128),
    pub unit: PhantomData<u8>,
}

fn relay(_: &mut Thread<Model>, rule: &Rule, out: &mut Rule) -> Done {
    *out = rule.clone();
    Ok(())
}

#[inline(always)]
fn hidden<'a>(
    cx: &mut impl Context<'a>,
    net: &Net,
    item: usize,
) -> Result<Shared<'a, [f32; 4]>, Failure> {
    let values = net.first.forward(cx, &net.items[item], Activation::Relu)?;
    net.norm.forward(cx, &values, 1e-5)
}

fn classify(cx: &mut Grid<Model>, &item: &u32, mut out: Shared<[f32; 4]>) -> Done {
    let net: Loaded<'_, Net> = cx.weights();
    let values = hidden(cx, &net, item as usize)?;
    net.head
        .forward_into(cx, &values, Activation::None, &mut out)?;
    cx.softmax(&mut out);
    Ok(())
}

fn step(cx: &mut Grid<Model>, &stream: &u32, mut out: Shared<[f32; 4]>) -> Done {
    let net = cx.weights();
    let values = net.lstm.step(cx, stream as usize, &[1.0; 4])?;
    net.gru.step_into(cx, stream as usize, &values, &mut out)
}

fn forget(cx: &mut Grid<Model>, &stream: &u32, _: Shared<()>) -> Done {
    cx.weights().lstm.reset(cx, stream as usize)?;
    cx.weights().gru.reset(cx, stream as usize)
}

fn rank(cx: &mut Block<Model>, scores: &[f32], mut out: Shared<[u32; 3]>) -> Done {
    let first = cx.arg_max(scores).map_or(u32::MAX, |at| at as u32);
    let best = cx.top_k::<2>(scores)?;
    cx.once(&mut out, |out| *out = [first, best[0].index, best[1].index]);
    Ok(())
}

fn load(cx: &mut Grid<Model>, _: &(), reply: Reply<f32>) -> Done {
    cx.for_each_shard(|block, rank, mut shard| {
        block.once(&mut shard, |shard| {
            *shard = [rank as f32, 5.0 - rank as f32]
        });
        Ok(())
    })?;
    let (last, blocks) = (cx.read_shard(1, |shard| shard[1])?, cx.blocks());
    cx.gather_reply(reply, blocks, |block, _, shard, mut part| {
        block.once(&mut part, |part| part[0] = shard[0] + last);
        Ok(())
    })
}

fn best(cx: &mut Grid<Model>, _: &(), mut out: Shared<[Ranked; 2]>) -> Done {
    let lists = cx.top_k_of_shards::<2, 1>(2, |shard, at| [shard[at]])?;
    cx.once(&mut out, |out| *out = lists[0]);
    Ok(())
}

warpmail::program! {
    pub struct Model {
        shard: [f32; 2],
        weights: Net,
        streams: 3,
        scratch: 8192 + top_k_scratch(2, 1, 2, 2),
        grid_blocks: 2,
    }
    thread Relay(Rule) -> Rule = relay;
    block Rank([f32]) -> [u32; 3] = rank;
    grid Classify(u32) -> [f32; 4] = classify;
    grid Step(u32) -> [f32; 4] = step;
    grid Forget(u32) -> () = forget;
    grid Load(()) -> [f32] = load;
    grid Best(()) -> [Ranked; 2] = best;
}

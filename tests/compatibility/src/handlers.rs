//! Everything that a Rust handler can name. `header.cu` has the same operations.

use warpmail::{
    Block, Failure, Grid, In, In2d, Level, Out, Out2d, Reply, Rows, RowsMut, Shared, Spread, Thread,
};

warpmail::message! {
    pub struct Ledger {
        pub total: u32,
        pub marks: [u16; 2],
    }
}

type Done = Result<(), Failure>;

fn open(ledger: &mut Ledger) {
    ledger.total = 100;
}

fn deposit(cx: &mut Thread<All>, amount: &u32, out: &mut Ledger, ledger: &mut Ledger) -> Done {
    if cx.should_stop() {
        return Err(Failure::INTERRUPTED);
    }
    if *amount == 0 {
        return Err(Failure::new(7));
    }
    ledger.total += amount * cx.params();
    ledger.marks[0] = cx.lane() as u16;
    cx.emit(&ledger.total);
    cx.log(Level::Debug, format_args!("deposited"));
    *out = *ledger;
    Ok(())
}

fn drop_first(cx: &mut Thread<All>, words: &[u32], reply: Reply<u32>) -> Done {
    match words[0] {
        0 => cx.reply_with(reply, &words[1..]),
        len => cx.reply(reply, len as usize).map(|out| out.fill(1)),
    }
}

fn flip(_: &mut Thread<All>, x: &f32, out: &mut f32, from: &[u32], to: &mut [u32]) -> Done {
    to[0] = !from[0];
    *out = x.exp().ln().powi(2).sqrt().mul_add(2.0, 0.0_f32.sin());
    Ok(())
}

fn corner(cx: &mut Thread<All>, _: &(), _: &mut (), from: Rows<u32>, mut to: RowsMut<u32>) -> Done {
    to.row_mut(cx, 0)[0] = from.row(from.height() - 1)[from.width() - 1];
    Ok(())
}

fn digest(cx: &mut Block<All>, words: &[u32], reply: Reply<u32>) -> Done {
    if cx.should_stop() {
        return Err(Failure::INTERRUPTED);
    }
    let mut kept = cx.scratch::<u32>(words.len())?;
    cx.copy(words, &mut kept);
    let sum = cx.sum(0..kept.len(), |at| kept[at]);
    let most = cx.reduce(0..kept.len(), 0, |at| kept[at], u32::max);
    let (rate, lane) = (*cx.params(), cx.lane() as u32);
    let mut out = cx.reply(reply, 3)?;
    let (mut head, mut tail) = out.split(|all| all.split_at(2));
    cx.for_each(&mut head, |at, word| *word = [sum, most][at]);
    cx.sum_rows(&mut tail, words, words, |a, b| a * b);
    cx.once(&mut out.part(|all| &all[0]), |sum| *sum *= rate);
    cx.emit(&lane);
    cx.log(Level::Trace, format_args!("digested"));
    Ok(())
}

fn raw(cx: &mut Block<All>, word: &u32, reply: Reply<u32>) -> Done {
    // SAFETY: one thread writes the scratch before any reads it, and every thread shuffles.
    unsafe {
        let mut cell = cx.raw_scratch::<u32>(1)?;
        let ((thread, _threads), word) = (cx.raw_thread(), cx.raw_shuffle_xor(*word, 1));
        if thread == 0 {
            cell.as_mut_ptr().cast::<u32>().write(word);
        }
        cx.sync();
        cx.reply_with(reply, &cell)
    }
}

fn add(cx: &mut Block<All>, _: &(), _: Shared<()>, from: &[u32], mut to: Shared<[u32]>) -> Done {
    cx.for_each(&mut to, |at, word| *word += from[at]);
    Ok(())
}

fn transpose(
    cx: &mut Block<All>,
    _: &(),
    _: Shared<()>,
    from: Rows<u32>,
    mut to: RowsMut<u32>,
) -> Done {
    cx.for_each_2d(&mut to, |x, y, word| *word = from.row(x)[y]);
    Ok(())
}

fn survey(cx: &mut Grid<All>, _: &(), mut out: Shared<[u32; 3]>, mut all: Spread<u32>) -> Done {
    cx.for_each_across(&mut all, |at, word| *word = at as u32);
    let sum = cx.sum_across(0..all.len(), |at| all[at])?;
    let most = cx.reduce_across(0..all.len(), 0, |at| all[at], u32::max)?;
    let blocks = cx.blocks();
    let mut ranks = cx.scratch::<u32>(blocks)?;
    cx.gather(&mut ranks, |block, rank, mut shard, mut part| {
        block.once(&mut shard, |shard| *shard += rank as u32);
        block.once(&mut part, |part| part[0] = *shard);
        Ok(())
    })?;
    // SAFETY: only a method of the block follows, and there is no state.
    let replies =
        unsafe { cx.raw_gather_last(&mut ranks.part(|all| &all[..0]), |_, _, _, _| Ok(())) }?;
    if replies {
        cx.once(&mut out, |out| *out = [sum, most, ranks[blocks - 1]]);
    }
    Ok(())
}

warpmail::program! {
    pub struct All {
        state: Ledger = open,
        params: u32,
        event: u32,
        shard: u32,
        scratch: 1024,
    }
    thread Deposit(u32) -> Ledger = deposit, stateful;
    thread DropFirst([u32]) -> [u32] = drop_first;
    thread Flip(f32, In<u32>, Out<u32>) -> f32 = flip;
    thread Corner((), In2d<u32>, Out2d<u32>) -> () = corner;
    block Digest([u32]) -> [u32] = digest;
    block Raw(u32) -> [u32] = raw;
    block Add((), In<u32>, Out<u32>) -> () = add;
    block Transpose((), In2d<u32>, Out2d<u32>) -> () = transpose;
    grid Survey((), Out<u32>) -> [u32; 3] = survey;
}

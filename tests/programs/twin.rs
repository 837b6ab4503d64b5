//! One handler for each thing that handlers can do. `twin.cu` has the same in CUDA C++.

use warpmail::{
    Block, Failure, Grid, In, In2d, Level, Out, Out2d, Reply, Rows, RowsMut, Shared, Spread, Thread,
};

warpmail::message! {
    pub struct Terms {
        pub strike: f32,
        pub years: [u16; 2],
    }
    pub struct Order {
        pub spot: f32,
        pub lots: u32,
        pub terms: Terms,
    }
    pub struct Tally {
        pub total: u64,
        pub calls: u32,
        pub lane: u32,
    }
    pub struct Extent {
        pub sum: i64,
        pub least: i32,
        pub most: i32,
    }
    pub struct Progress {
        pub done: u32,
        pub of: u32,
    }
}

type Done = Result<(), Failure>;

/// Passes of a loop that waits to be stopped: seconds on either backend, yet not for ever.
const PATIENCE: u32 = 1 << 30;

fn open(tally: &mut Tally) {
    tally.total = 1000;
}

fn price(_: &mut Thread<Twin>, order: &Order, quote: &mut f32) -> Done {
    if order.spot < 0.0 {
        return Err(Failure::new(7));
    }
    let discount = (-0.05 * f32::from(order.terms.years[1])).exp();
    *quote = order.lots as f32 * (order.spot - order.terms.strike * discount);
    Ok(())
}

fn reverse(cx: &mut Thread<Twin>, words: &[u32], reply: Reply<u32>) -> Done {
    let out = cx.reply(reply, words.len())?;
    out.iter_mut()
        .zip(words.iter().rev())
        .for_each(|(to, from)| *to = *from);
    Ok(())
}

fn count(cx: &mut Thread<Twin>, amount: &u64, out: &mut Tally, tally: &mut Tally) -> Done {
    *tally = Tally {
        total: tally.total + amount,
        calls: tally.calls + 1,
        lane: cx.lane() as u32,
    };
    *out = *tally;
    Ok(())
}

fn scale(cx: &mut Thread<Twin>, value: &f32, out: &mut f32) -> Done {
    *out = value * cx.params();
    Ok(())
}

fn pick(_: &mut Thread<Twin>, words: &[u32], out: &mut u32) -> Done {
    *out = words[words[0] as usize]; // Pick fails here.
    Ok(())
}

fn linger(cx: &mut Thread<Twin>, _: &(), _: &mut ()) -> Done {
    cx.emit(&Progress::default());
    if (0..PATIENCE).any(|_| cx.should_stop()) {
        Err(Failure::INTERRUPTED)
    } else {
        Ok(())
    }
}

fn tail(cx: &mut Block<Twin>, bytes: &[u8], reply: Reply<u8>) -> Done {
    let skip = bytes
        .first()
        .map_or(0, |&skip| usize::from(skip))
        .min(bytes.len());
    cx.reply_with(reply, &bytes[skip..])
}

fn zeros(cx: &mut Block<Twin>, count: &u64, reply: Reply<u16>) -> Done {
    cx.reply(reply, *count as usize).map(drop)
}

fn squares(cx: &mut Block<Twin>, count: &u32, mut out: Shared<[u32; 3000]>) -> Done {
    cx.for_each(
        &mut out.part(|all| &all[..*count as usize]),
        |index, square| *square = (index * index) as u32,
    );
    Ok(())
}

fn measure(cx: &mut Block<Twin>, values: &[i32], mut out: Shared<Extent>) -> Done {
    let extent = cx.reduce(
        0..values.len(),
        Extent {
            sum: 0,
            least: i32::MAX,
            most: i32::MIN,
        },
        |index| Extent {
            sum: values[index].into(),
            least: values[index],
            most: values[index],
        },
        |a, b| Extent {
            sum: a.sum + b.sum,
            least: a.least.min(b.least),
            most: a.most.max(b.most),
        },
    );
    cx.once(&mut out, |out| *out = extent);
    Ok(())
}

fn rotate(cx: &mut Block<Twin>, words: &[u32], reply: Reply<u32>) -> Done {
    let mut kept = cx.scratch::<u32>(words.len())?;
    cx.for_each(&mut kept, |index, word| *word += words[index]);
    let mut out = cx.reply(reply, words.len())?;
    cx.for_each(&mut out, |index, word| {
        *word = kept[(index + 1) % kept.len()]
    });
    Ok(())
}

fn follow(cx: &mut Block<Twin>, words: &[u32], mut out: Shared<u32>) -> Done {
    let sum = cx.sum(0..words.len(), |index| words[words[index] as usize]); // Follow fails here.
    cx.once(&mut out, |out| *out = sum);
    Ok(())
}

fn linger_together(cx: &mut Block<Twin>, _: &(), _: Shared<()>) -> Done {
    cx.emit(&Progress::default());
    if (0..PATIENCE).any(|_| cx.should_stop()) {
        Err(Failure::INTERRUPTED)
    } else {
        Ok(())
    }
}

fn report(cx: &mut Block<Twin>, steps: &u32, _: Shared<()>) -> Done {
    (1..=*steps).for_each(|done| cx.emit(&Progress { done, of: *steps }));
    cx.log(
        Level::Warn,
        format_args!("reported {steps} {}", -i64::from(*steps)),
    );
    Ok(())
}

fn axpy(cx: &mut Block<Twin>, a: &f32, _: Shared<()>, x: &[f32], mut y: Shared<[f32]>) -> Done {
    cx.for_each(&mut y, |index, y| *y += a * x[index]);
    Ok(())
}

fn transpose(
    cx: &mut Block<Twin>,
    _: &(),
    _: Shared<()>,
    from: Rows<u16>,
    mut to: RowsMut<u16>,
) -> Done {
    cx.for_each_2d(&mut to, |x, y, element| *element = from.row(x)[y]);
    Ok(())
}

fn triangle(cx: &mut Grid<Twin>, count: &u32, mut out: Shared<u64>) -> Done {
    let sum = cx.sum_across(0..*count as usize, |index| index as u64)?;
    cx.once(&mut out, |out| *out = sum);
    Ok(())
}

fn visit(cx: &mut Grid<Twin>, failing_rank: &u32, reply: Reply<u32>) -> Done {
    let blocks = cx.blocks();
    let mut all = cx.scratch::<u32>(blocks)?;
    cx.gather(&mut all, |block, rank, mut shard, mut part| {
        if rank == *failing_rank as usize {
            return Err(Failure::new(rank as u32));
        }
        block.once(&mut shard, |visits| *visits += rank as u32 + 1);
        block.for_each(&mut part, |_, visits| *visits = *shard);
        Ok(())
    })?;
    cx.reply_with(reply, &all)
}

fn number(cx: &mut Grid<Twin>, first: &u32, _: Shared<()>, mut out: Spread<u32>) -> Done {
    cx.for_each_across(&mut out, |index, word| *word = first + index as u32);
    Ok(())
}

warpmail::program! {
    pub struct Twin {
        state: Tally = open,
        params: f32,
        event: Progress,
        shard: u32,
        scratch: 4096,
    }
    thread Price(Order) -> f32 = price;
    thread Reverse([u32]) -> [u32] = reverse;
    thread Count(u64) -> Tally = count, stateful;
    thread Scale(f32) -> f32 = scale;
    thread Pick([u32]) -> u32 = pick;
    thread Linger(()) -> () = linger;
    block Tail([u8]) -> [u8] = tail;
    block Zeros(u64) -> [u16] = zeros;
    block Squares(u32) -> [u32; 3000] = squares;
    block Measure([i32]) -> Extent = measure;
    block Rotate([u32]) -> [u32] = rotate;
    block Follow([u32]) -> u32 = follow;
    block LingerTogether(()) -> () = linger_together;
    block Report(u32) -> () = report;
    block Axpy(f32, In<f32>, Out<f32>) -> () = axpy;
    block Transpose((), In2d<u16>, Out2d<u16>) -> () = transpose;
    grid Triangle(u32) -> u64 = triangle;
    grid Visit(u32) -> [u32] = visit;
    grid Number(u32, Out<u32>) -> () = number;
}

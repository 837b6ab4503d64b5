// One handler for each thing that handlers can do: the CUDA C++ twin of twin.rs.
#include <warpmail.cuh>

using namespace warpmail;

struct Terms {
    float strike;
    uint16_t years[2];
};
WARPMAIL_MESSAGE(Terms, strike, years);

struct Order {
    float spot;
    uint32_t lots;
    Terms terms;
};
WARPMAIL_MESSAGE(Order, spot, lots, terms);

struct Tally {
    uint64_t total;
    uint32_t calls, lane;
};
WARPMAIL_MESSAGE(Tally, total, calls, lane);

struct Extent {
    int64_t sum;
    int32_t least, most;
};
WARPMAIL_MESSAGE(Extent, sum, least, most);

struct Progress {
    uint32_t done, of;
};
WARPMAIL_MESSAGE(Progress, done, of);

struct Twin : Program {
    using State = Tally;
    using Params = float;
    using Event = Progress;
    using Shard = uint32_t;
    static constexpr size_t scratch = 4096;

    static __device__ void init(Tally& tally) { tally.total = 1000; }
};

// Passes of a loop that waits to be stopped.
constexpr uint32_t PATIENCE = 1 << 26;

__device__ Status price(Thread<Twin>&, const Order& order, float& quote) {
    if (order.spot < 0) return failure(7);
    quote = order.lots * (order.spot - order.terms.strike * expf(-0.05f * order.terms.years[1]));
    return ok;
}

__device__ Status reverse(Thread<Twin>& cx, Span<const uint32_t> words, Reply<uint32_t> out) {
    WARPMAIL_TRY(cx.reply(out, words.size()));
    for (size_t index = 0; index < words.size(); index++) out[index] = words[words.size() - 1 - index];
    return ok;
}

__device__ Status count(Thread<Twin>& cx, const uint64_t& amount, Tally& out, Tally& tally) {
    out = tally = {tally.total + amount, tally.calls + 1, static_cast<uint32_t>(cx.lane())};
    return ok;
}

__device__ Status scale(Thread<Twin>& cx, const float& value, float& out) {
    out = value * cx.params();
    return ok;
}

__device__ Status pick(Thread<Twin>&, Span<const uint32_t> words, uint32_t& out) {
    out = words[words[0]];  // Pick fails here.
    return ok;
}

template <class Context>
__device__ Status linger(Context& cx, const Nothing&, Nothing&) {
    cx.emit({});
    for (uint32_t pass = 0; pass < PATIENCE; pass++) {
        if (cx.should_stop()) return interrupted;
    }
    return ok;
}

__device__ Status tail(Block<Twin>& cx, Span<const uint8_t> bytes, Reply<uint8_t> out) {
    const size_t skip = bytes.size() == 0 ? 0 : min(size_t{bytes[0]}, bytes.size());
    return cx.reply_with(out, {bytes.data() + skip, bytes.size() - skip});
}

__device__ Status zeros(Block<Twin>& cx, const uint64_t& count, Reply<uint16_t> out) {
    return cx.reply(out, count);
}

__device__ Status squares(Block<Twin>& cx, const uint32_t& count, Array<uint32_t, 3000>& out) {
    require(count <= 3000);
    cx.for_each(count, [&](size_t index) { out[index] = index * index; });
    return ok;
}

__device__ Status measure(Block<Twin>& cx, Span<const int32_t> values, Extent& out) {
    const Extent extent = cx.reduce(
        values.size(), Extent{0, INT32_MAX, INT32_MIN},
        [&](size_t index) { return Extent{values[index], values[index], values[index]}; },
        [](Extent a, Extent b) { return Extent{a.sum + b.sum, min(a.least, b.least), max(a.most, b.most)}; });
    cx.once([&] { out = extent; });
    return ok;
}

// Written as a plain CUDA kernel would be.
__device__ Status rotate(Block<Twin>& cx, Span<const uint32_t> words, Reply<uint32_t> out) {
    Span<uint32_t> kept;
    WARPMAIL_TRY(cx.scratch(kept, words.size()));
    WARPMAIL_TRY(cx.reply(out, words.size()));
    for (size_t index = threadIdx.x; index < words.size(); index += blockDim.x) kept[index] += words[index];
    __syncthreads();
    for (size_t index = threadIdx.x; index < words.size(); index += blockDim.x) {
        out[index] = kept[(index + 1) % kept.size()];
    }
    require(__syncthreads_count(threadIdx.x % 2) == 128 && __syncthreads_or(threadIdx.x == 255));
    require(!__syncthreads_and(threadIdx.x != 40));
    return ok;
}

__device__ Status follow(Block<Twin>& cx, Span<const uint32_t> words, uint32_t& out) {
    const uint32_t sum = cx.sum(words.size(), [&](size_t index) { return words[words[index]]; });  // Follow fails here.
    cx.once([&] { out = sum; });
    return ok;
}

__device__ Status report(Block<Twin>& cx, const uint32_t& steps, Nothing&) {
    for (uint32_t done = 1; done <= steps; done++) cx.emit({done, steps});
    cx.log(Level::Warn, "reported", steps, -int64_t{steps});
    return ok;
}

__device__ Status axpy(Block<Twin>& cx, const float& a, Nothing&, In<float> x, Out<float> y) {
    cx.for_each(y.size(), [&](size_t index) { y[index] += a * x[index]; });
    return ok;
}

__device__ Status transpose(Block<Twin>& cx, const Nothing&, Nothing&, In2d<uint16_t> from, Out2d<uint16_t> to) {
    cx.for_each(to.height(), [&](size_t y) {
        for (size_t x = 0; x < to.width(); x++) to.row(y)[x] = from.row(x)[y];
    });
    return ok;
}

__device__ Status triangle(Grid<Twin>& cx, const uint32_t& count, uint64_t& out) {
    uint64_t sum;
    WARPMAIL_TRY(cx.sum_across(sum, count, [](size_t index) { return uint64_t{index}; }));
    cx.once([&] { out = sum; });
    return ok;
}

__device__ Status visit(Grid<Twin>& cx, const uint32_t& failing_rank, Reply<uint32_t> out) {
    Span<uint32_t> all;
    WARPMAIL_TRY(cx.scratch(all, cx.blocks()));
    WARPMAIL_TRY(cx.gather(all, [&](Block<Twin>& block, Span<uint32_t> part) {
        if (cx.rank() == failing_rank) return failure(failing_rank);
        block.once([&] { part[0] = cx.shard() += cx.rank() + 1; });
        return ok;
    }));
    return cx.reply_with(out, all);
}

__device__ Status number(Grid<Twin>& cx, const uint32_t& first, Nothing&, Out<uint32_t> out) {
    cx.for_each_across(out.size(), [&](size_t index) { out[index] = first + index; });
    return ok;
}

// In another order than in twin.rs: operations are matched by name.
WARPMAIL_PROGRAM(Twin,
                 WARPMAIL_OPERATION(Number, number),
                 WARPMAIL_OPERATION(Visit, visit),
                 WARPMAIL_OPERATION(Triangle, triangle),
                 WARPMAIL_OPERATION(Transpose, transpose),
                 WARPMAIL_OPERATION(Axpy, axpy),
                 WARPMAIL_OPERATION(Report, report),
                 WARPMAIL_OPERATION(LingerTogether, linger<Block<Twin>>),
                 WARPMAIL_OPERATION(Follow, follow),
                 WARPMAIL_OPERATION(Rotate, rotate),
                 WARPMAIL_OPERATION(Measure, measure),
                 WARPMAIL_OPERATION(Squares, squares),
                 WARPMAIL_OPERATION(Zeros, zeros),
                 WARPMAIL_OPERATION(Tail, tail),
                 WARPMAIL_OPERATION(Linger, linger<Thread<Twin>>),
                 WARPMAIL_OPERATION(Pick, pick),
                 WARPMAIL_OPERATION(Scale, scale),
                 WARPMAIL_OPERATION(Count, count),
                 WARPMAIL_OPERATION(Reverse, reverse),
                 WARPMAIL_OPERATION(Price, price))

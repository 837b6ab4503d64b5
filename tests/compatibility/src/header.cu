// Everything that the device header offers. handlers.rs has the same operations.
#include <warpmail.cuh>

using namespace warpmail;

struct Ledger {
    uint32_t total;
    uint16_t marks[2];
};
WARPMAIL_MESSAGE(Ledger, total, marks);

struct All : Program {
    using State = Ledger;
    using Params = uint32_t;
    using Event = uint32_t;
    using Shard = uint32_t;
    static constexpr size_t scratch = 1024;
    static __device__ void init(Ledger& ledger) { ledger.total = 100; }
};

static_assert(Level::Error != Level::Warn && Level::Info != Level::Debug);

__device__ Status deposit(Thread<All>& cx, const uint32_t& amount, Ledger& out, Ledger& ledger) {
    if (cx.should_stop()) return interrupted;
    if (amount == 0) return failure(7);
    ledger.total += amount * cx.params();
    ledger.marks[0] = cx.lane();
    cx.emit(ledger.total);
    cx.log(Level::Debug, "deposited", amount);
    out = ledger;
    return ok;
}

__device__ Status drop_first(Thread<All>& cx, Span<const uint32_t> words, Reply<uint32_t> out) {
    if (words[0] == 0) return cx.reply_with(out, {words.data() + 1, words.size() - 1});
    const Status status = cx.reply(out, words[0]);
    if (!status.is_ok()) return status;
    for (uint32_t& word : out) word = 1;
    return ok;
}

__device__ Status flip(Thread<All>&, const float& x, float& out, In<uint32_t> from, Out<uint32_t> to) {
    to[0] = ~from[0];
    out = 2 * logf(expf(x));
    return ok;
}

__device__ Status corner(Thread<All>&, const Nothing&, Nothing&, In2d<uint32_t> from, Out2d<uint32_t> to) {
    to.row(0)[0] = from.row(from.height() - 1)[from.width() - 1];
    return ok;
}

__device__ uint32_t larger(uint32_t a, uint32_t b) { return max(a, b); }

__device__ Status digest(Block<All>& cx, Span<const uint32_t> words, Reply<uint32_t> out) {
    if (cx.should_stop()) return interrupted;
    Span<uint32_t> kept;
    WARPMAIL_TRY(cx.scratch(kept, words.size()));
    cx.for_each(kept.size(), [&](size_t at) { kept[at] = words[at]; });
    const uint32_t sum = cx.sum(kept.size(), [&](size_t at) { return kept[at]; });
    const uint32_t most = cx.reduce(kept.size(), 0u, [&](size_t at) { return kept[at]; }, larger);
    const uint32_t squares = cx.sum(kept.size(), [&](size_t at) { return kept[at] * kept[at]; });
    WARPMAIL_TRY(cx.reply(out, 3));
    cx.once([&] { out[0] = sum * cx.params(), out[1] = most, out[2] = squares; });
    cx.emit(cx.lane());
    cx.log(Level::Trace, "digested");
    return ok;
}

__device__ Status raw(Block<All>& cx, const uint32_t& word, Reply<uint32_t> out) {
    __shared__ uint32_t cell;
    if (threadIdx.x == 0) cell = word;
    __syncthreads();
    require(__syncthreads_count(1) == blockDim.x && __syncthreads_or(threadIdx.x == 0) && __syncthreads_and(1));
    cx.sync();
    return cx.reply_with(out, {&cell, 1});
}

__device__ Status add(Block<All>& cx, const Nothing&, Nothing&, In<uint32_t> from, Out<uint32_t> to) {
    cx.for_each(to.size(), [&](size_t at) { to[at] += from[at]; });
    return ok;
}

__device__ Status transpose(Block<All>& cx, const Nothing&, Nothing&, In2d<uint32_t> from, Out2d<uint32_t> to) {
    cx.for_each(to.height(), [&](size_t y) {
        for (size_t x = 0; x < to.width(); x++) to.row(y)[x] = from.row(x)[y];
    });
    return ok;
}

__device__ Status survey(Grid<All>& cx, const Nothing&, Array<uint32_t, 3>& out, Out<uint32_t> all) {
    cx.for_each_across(all.size(), [&](size_t at) { all[at] = at; });
    cx.sync_across();
    uint32_t sum, most;
    WARPMAIL_TRY(cx.sum_across(sum, all.size(), [&](size_t at) { return all[at]; }));
    WARPMAIL_TRY(cx.reduce_across(most, all.size(), 0u, [&](size_t at) { return all[at]; }, larger));
    Span<uint32_t> ranks;
    WARPMAIL_TRY(cx.scratch(ranks, cx.blocks()));
    WARPMAIL_TRY(cx.gather(ranks, [&](Block<All>& block, Span<uint32_t> part) {
        block.once([&] { part[0] = cx.shard() += cx.rank(); });
        return ok;
    }));
    cx.once([&] { out = {{sum, most, ranks[cx.blocks() - 1]}}; });
    return ok;
}

WARPMAIL_PROGRAM(All,
                 WARPMAIL_OPERATION(Deposit, deposit),
                 WARPMAIL_OPERATION(DropFirst, drop_first),
                 WARPMAIL_OPERATION(Flip, flip),
                 WARPMAIL_OPERATION(Corner, corner),
                 WARPMAIL_OPERATION(Digest, digest),
                 WARPMAIL_OPERATION(Raw, raw),
                 WARPMAIL_OPERATION(Add, add),
                 WARPMAIL_OPERATION(Transpose, transpose),
                 WARPMAIL_OPERATION(Survey, survey))

// The handlers of after.rs, without `Ranks` and the input that waits to be stopped.
#include <warpmail.cuh>

using namespace warpmail;

constexpr uint32_t FAILS = UINT32_MAX, PANICS = FAILS - 1;

struct Counts { uint32_t requests, afters, prepared, input; };
WARPMAIL_MESSAGE(Counts, requests, afters, prepared, input);

struct Scale { uint32_t factor; };
WARPMAIL_MESSAGE(Scale, factor);

struct Later : Program {
    using State = Counts[2];
    using Params = uint32_t;
    using Event = uint32_t;
    using WeightTables = Scale;
    static constexpr size_t grid_blocks = 3;
};

__device__ void take(Counts& counts, uint32_t input, Counts& out) {
    counts.requests++;
    counts.input = input;
    out = counts;
}

__device__ void prepare(Counts& counts, uint32_t factor) {
    counts.afters++;
    counts.prepared = counts.input * factor;
}

__device__ Status misbehave(uint32_t input) {
    require(input != PANICS, "after.cu", __LINE__);
    return input == FAILS ? failure(7) : ok;
}

__device__ Status narrow(Thread<Later>&, const uint32_t& input, Counts& out, Later::State& state) {
    take(state[0], input, out);
    return ok;
}

__device__ Status after_narrow(Thread<Later>& cx, Later::State& state) {
    prepare(state[0], cx.weights().factor);
    return misbehave(state[0].input);
}

template <class Context>
__device__ Status wide(Context& cx, const uint32_t& input, Counts& out, Later::State& state) {
    cx.once([&] { take(state[1], input, out); });
    return ok;
}

__device__ Status after_wide(Block<Later>& cx, Later::State& state) {
    const uint32_t factor = cx.sum(cx.weights().factor, [](size_t) { return 1u; });
    cx.once([&] { prepare(state[1], factor); });
    return misbehave(state[1].input);
}

__device__ Status after_whole(Grid<Later>& cx, Later::State& state) {
    uint32_t factor;
    WARPMAIL_TRY(cx.sum_across(factor, cx.weights().factor, [](size_t) { return 1u; }));
    cx.once([&] { prepare(state[1], factor); });
    return misbehave(state[1].input == PANICS && cx.rank() + 1 < cx.blocks() ? 0 : state[1].input);
}

__device__ Status echo(Thread<Later>&, const uint32_t& input, uint32_t& out) {
    out = input;
    return ok;
}

__device__ Status announce(Thread<Later>& cx) {
    cx.emit(cx.weights().factor + cx.params());
    return ok;
}

WARPMAIL_PROGRAM(Later, WARPMAIL_OPERATION(Narrow, narrow, after_narrow),
                 WARPMAIL_OPERATION(Wide, wide<Block<Later>>, after_wide),
                 WARPMAIL_OPERATION(Whole, wide<Grid<Later>>, after_whole), WARPMAIL_OPERATION(Echo, echo, announce))

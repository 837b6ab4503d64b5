// What the device header has gained. handlers.rs has the same operations.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <warpmail.cuh>
#include <warpmail/messages.hpp>

using namespace warpmail;

struct Barrier {
    float level;
    bool knock_in;
};
WARPMAIL_MESSAGE(Barrier, level, knock_in);

struct Style {
    enum Tag : uint8_t { European, Capped, Barrier } tag;
    union {
        Nothing european;
        float capped;
        ::Barrier barrier;
    };
};
WARPMAIL_ENUM(Style::Tag, Style::European, Style::Capped, Style::Barrier);
WARPMAIL_VARIANTS(Style, tag, european, capped, barrier);

struct Request {
    Style style;
    float spot;
    RustOption<float> strike;
};
WARPMAIL_MESSAGE(Request, style, spot, strike);

enum class Refusal : uint16_t { NoStrike, Worthless = 7 };
WARPMAIL_ENUM(Refusal, Refusal::NoStrike, Refusal::Worthless);

template <class T, size_t N>
struct Several {
    T all[N];
};
using Flags = Several<bool, 2>;
WARPMAIL_MESSAGE(Flags, all);

struct Pair {
    uint8_t _0;
    uint32_t _1;
};
WARPMAIL_MESSAGE(Pair, _0, _1);

struct Sundry {
    __uint128_t wide;
    RustChar letter;
    __half narrow;
    __nv_bfloat16 brain;
    Pair pair;
    RustResult<uint32_t, Refusal> outcome;
    Flags flags;
};
WARPMAIL_MESSAGE(Sundry, wide, letter, narrow, brain, pair, outcome, flags);

struct Kept {
    Style style;
    uint32_t afters;
};
WARPMAIL_MESSAGE(Kept, style, afters);

struct Tables {
    float rates[2];
};
WARPMAIL_MESSAGE(Tables, rates);

struct Desk : Program {
    using State = Kept;
    using Params = bool;
    using Event = Style;
    using Shard = uint32_t;
    using WeightTables = Tables;
    static constexpr size_t grid_blocks = 2;
    static constexpr size_t max_batch = 4;
};

__device__ FailureOr<Refusal> price(Thread<Desk>&, const Request& request, float& value) {
    if (!request.strike.is_some) return Refusal::NoStrike;
    value = request.spot - request.strike.value;
    if (request.style.tag == Style::Capped) value = fminf(value, request.style.capped);
    return ok;
}

__device__ FailureOr<Refusal> ladder(Thread<Desk>& cx, const Request& request, Reply<RustOption<float>> out) {
    if (!request.strike.is_some) return Refusal::Worthless;
    WARPMAIL_TRY(cx.reply(out, 2));
    out[1] = {true, request.strike.value};
    return ok;
}

__device__ Status restyle(Thread<Desk>& cx, const Style& next, Style& old, Kept& kept) {
    old = kept.style;
    kept.style = next;
    if (cx.params()) cx.emit(next);
    return ok;
}

__device__ Status reflect(Thread<Desk>&, const Sundry& sundry, Sundry& out) {
    require(sundry.outcome.is_err ? sundry.outcome.error == Refusal::Worthless : sundry.outcome.value > 0);
    out = sundry;
    return ok;
}

__device__ Status rate(Thread<Desk>& cx, const uint32_t& at, float& out) {
    require(at < 2);
    out = cx.weights().rates[at];
    return ok;
}

__device__ Status count(Thread<Desk>&, const Nothing&, uint32_t& out, Kept& kept) {
    out = kept.afters;
    return ok;
}

__device__ Status tick(Thread<Desk>&, Kept& kept) {
    kept.afters++;
    return ok;
}

__device__ Status negate(Block<Desk>& cx, ZeroCopy<const float> values, Reply<float> out) {
    WARPMAIL_TRY(cx.reply(out, values.size()));
    cx.for_each(values.size(), [&](size_t at) { out[at] = -values[at]; });
    return ok;
}

__device__ Status twice(Grid<Desk>& cx, Batch<const uint32_t> inputs, Batch<uint32_t> outputs) {
    cx.for_each(inputs.size(), [&](size_t at) { outputs[at] = 2 * inputs[at]; });
    return ok;
}

WARPMAIL_PROGRAM(Desk,
                 WARPMAIL_OPERATION(Price, price),
                 WARPMAIL_OPERATION(Ladder, ladder),
                 WARPMAIL_OPERATION(Restyle, restyle),
                 WARPMAIL_OPERATION(Reflect, reflect),
                 WARPMAIL_OPERATION(Rate, rate),
                 WARPMAIL_OPERATION(Count, count, tick),
                 WARPMAIL_OPERATION(Negate, negate),
                 WARPMAIL_OPERATION(Double, twice))

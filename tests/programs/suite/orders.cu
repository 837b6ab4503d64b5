// Messages that are not plain data, and typed errors. orders.rs is the same in Rust.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <warpmail.cuh>

using namespace warpmail;

enum class Venue { Dark = -2, Lit = 7, Auction };
WARPMAIL_ENUM(Venue, Venue::Dark, Venue::Lit, Venue::Auction);

enum class Side : uint8_t { Buy, Sell };
WARPMAIL_ENUM(Side, Side::Buy, Side::Sell);

struct Stop {
    bool trailing;
    double trigger;
};
WARPMAIL_MESSAGE(Stop, trailing, trigger);

struct Kind {
    enum Tag : uint8_t { Market, Limit, Stop } tag;
    union {
        Nothing market;
        float limit;
        ::Stop stop;
    };
};
WARPMAIL_ENUM(Kind::Tag, Kind::Market, Kind::Limit, Kind::Stop);
WARPMAIL_VARIANTS(Kind, tag, market, limit, stop);

struct Lots {
    uint8_t _0;
    uint32_t _1;
};
WARPMAIL_MESSAGE(Lots, _0, _1);

struct Order {
    bool urgent;
    uint64_t id;
    Side side;
    Kind kind;
    RustOption<uint16_t> expires;
    Lots lots;
    __half weight;
    __nv_bfloat16 scale;
    Venue venue;
    RustChar mark;
    RustResult<uint16_t, Side> fill;
};
WARPMAIL_MESSAGE(Order, urgent, id, side, kind, expires, lots, weight, scale, venue, mark, fill);

struct Tick {
    bool open;
    uint32_t price;
    Side side;
};
WARPMAIL_MESSAGE(Tick, open, price, side);

struct Excess {
    Side side;
    uint64_t ids[9];
};
WARPMAIL_MESSAGE(Excess, side, ids);

struct Refusal {
    enum Tag : uint8_t { Empty, TooLarge, Closed } tag;
    union {
        Nothing empty;
        Excess too_large;
        uint32_t closed;
    };
};
WARPMAIL_ENUM(Refusal::Tag, Refusal::Empty, Refusal::TooLarge, Refusal::Closed);
WARPMAIL_VARIANTS(Refusal, tag, empty, too_large, closed);

struct Exchange : Program {
    using State = Kind;
    using Params = Venue;
    using Event = Kind;
    static constexpr size_t grid_blocks = 3;
};

// Changes every field of a copy, so what the old variants held is left in the padding.
__device__ FailureOr<Refusal> amended(const Order& order, Order& out) {
    if (order.id == 0) return Refusal{Refusal::Empty};
    if (order.id == uint64_t{1} << 40) {
        Refusal refusal{Refusal::TooLarge};
        refusal.too_large = {order.side, {1, 2, 3, 4, 5, 6, 7, 8, 9}};
        return refusal;
    }
    memcpy(&out, &order, sizeof(Order));
    out.urgent = !order.urgent;
    out.id++;
    out.side = order.side == Side::Buy ? Side::Sell : Side::Buy;
    switch (order.kind.tag) {
        case Kind::Market: out.kind.tag = Kind::Limit, out.kind.limit = 1.5f; break;
        case Kind::Limit: out.kind.tag = Kind::Stop, out.kind.stop = {order.urgent, order.kind.limit}; break;
        case Kind::Stop: out.kind.tag = Kind::Market; break;
    }
    out.expires = {!order.expires.is_some, 9};
    out.lots = {static_cast<uint8_t>(order.lots._1), order.lots._0};
    out.weight = __float2half(__bfloat162float(order.scale));
    out.scale = __float2bfloat16(__half2float(order.weight));
    out.venue = order.venue == Venue::Dark ? Venue::Auction : Venue::Dark;
    out.mark = {order.mark.value == 'a' ? 0x1f980u : 'a'};
    out.fill.is_err = !order.fill.is_err;
    if (out.fill.is_err) {
        out.fill.error = order.side;
    } else {
        out.fill.value = 3;
    }
    return ok;
}

__device__ FailureOr<Refusal> amend(Thread<Exchange>&, const Order& order, Order& out) { return amended(order, out); }

__device__ FailureOr<Refusal> amend_wide(Block<Exchange>& cx, const Order& order, Order& out) {
    Order mine{};
    const FailureOr<Refusal> result = amended(order, mine);
    cx.once([&] { out = mine; });
    return result;
}

__device__ Status reverse(Thread<Exchange>& cx, Span<const Order> orders, Reply<Order> out) {
    WARPMAIL_TRY(cx.reply(out, orders.size()));
    for (size_t at = 0; at < orders.size(); at++) out[at] = orders[orders.size() - 1 - at];
    return ok;
}

__device__ Status reverse_wide(Block<Exchange>& cx, ZeroCopy<const Order> orders, Reply<Order> out) {
    WARPMAIL_TRY(cx.reply(out, orders.size()));
    cx.for_each(orders.size(), [&](size_t at) { out[at] = orders[orders.size() - 1 - at]; });
    return ok;
}

__device__ FailureOr<Refusal> repeat(Block<Exchange>& cx, Span<const Tick> ticks, Reply<Tick> out) {
    if (ticks.size() == 0) return Refusal{Refusal::Empty};
    if (!ticks[0].open) {
        WARPMAIL_TRY(cx.reply(out, 1 << 24));
        return failure(1);
    }
    return cx.reply_with(out, ticks);
}

__device__ FailureOr<Refusal> total(Grid<Exchange>& cx, Span<const Tick> ticks, RustOption<uint64_t>& out) {
    uint32_t shut;
    WARPMAIL_TRY(cx.sum_across(shut, ticks.size(), [&](size_t at) { return uint32_t{!ticks[at].open}; }));
    if (shut > 0) {
        Refusal refusal{Refusal::Closed};
        refusal.closed = shut;
        return refusal;
    }
    uint64_t sum;
    WARPMAIL_TRY(cx.sum_across(sum, ticks.size(), [&](size_t at) { return uint64_t{ticks[at].price}; }));
    cx.once([&] { out = {ticks.size() > 0, sum}; });
    return ok;
}

__device__ Status swap_kind(Thread<Exchange>& cx, const Kind& kind, Venue& out, Kind& last) {
    out = cx.params();
    cx.emit(last);
    last = kind;
    return ok;
}

using OrderBytes = Array<uint8_t, sizeof(Order)>;

__device__ Status forge(Thread<Exchange>&, const OrderBytes& bytes, Order& out) {
    memcpy(&out, &bytes, sizeof(Order));
    return ok;
}

__device__ Status reveal(Thread<Exchange>&, const Order& order, OrderBytes& out) {
    memcpy(&out, &order, sizeof(Order));
    return ok;
}

WARPMAIL_PROGRAM(Exchange,
                 WARPMAIL_OPERATION(Amend, amend),
                 WARPMAIL_OPERATION(AmendWide, amend_wide),
                 WARPMAIL_OPERATION(Reverse, reverse),
                 WARPMAIL_OPERATION(ReverseWide, reverse_wide),
                 WARPMAIL_OPERATION(Repeat, repeat),
                 WARPMAIL_OPERATION(Total, total),
                 WARPMAIL_OPERATION(Swap, swap_kind),
                 WARPMAIL_OPERATION(Forge, forge),
                 WARPMAIL_OPERATION(Reveal, reveal))

// From the serve loop's call after a reply to the work that is due.
#pragma once

#include "contexts.cuh"

namespace warpmail::detail {

// The `after` function of an operation whose handler takes a `Context`, and the state if `STATEFUL`.
template <auto AFTER, class Context, class State, bool STATEFUL>
struct After {
    static constexpr bool given = !std::is_null_pointer_v<decltype(AFTER)>;
    using Wanted = std::conditional_t<STATEFUL, Status (*)(Context&, State&), Status (*)(Context&)>;
    static_assert(!given || std::is_same_v<decltype(AFTER), Wanted>,
                  "an after function returns Status, and takes its handler's context, and its state if that does");

    // Runs the function, if there is one and it is `due`, and keeps the worst outcome.
    template <bool GRID>
    static WARPMAIL_INLINE void run(bool due, uint64_t& worst) {
        if constexpr (given) {
            if (!due) return;
            meet<GRID>();
            if (Context::threads > 1 || threadIdx.x == 0) {
                Context context;
                const uint64_t mine = call(context).outcome;
                if (mine > worst) worst = mine;
            }
            meet<GRID>();
        }
    }

private:
    // A block's panic must fail neither the request before it nor the one behind it.
    template <bool GRID>
    static WARPMAIL_INLINE void meet() {
        if constexpr (GRID) {
            warpmail_exchange(nullptr, 0, 0, 0);
        } else {
            warpmail_sync();
        }
    }

    static WARPMAIL_INLINE Status call(Context& context) {
        if constexpr (STATEFUL) {
            return AFTER(context, *aligned<State>(warpmail_state()));
        } else {
            return AFTER(context);
        }
    }
};

template <class... Op>
WARPMAIL_INLINE uint32_t has_after(uint32_t op, Op...) {
    uint32_t number = 0, found = 0;
    ((found |= Op::Later::given & (op == number || op == LEASE_BEGINS), number++), ...);
    return found;
}

// If a lease BEGINS, `op` holds the flags.
template <bool BEGINS, class... Op>
WARPMAIL_INLINE uint64_t after(uint32_t op, Op...) {
    uint32_t number = 0;
    uint64_t worst = 0;
    const auto due = [&](bool grid) {
        return BEGINS ? (op & (FIRST_LEASE | IN_GRID)) == (FIRST_LEASE | (grid ? IN_GRID : 0)) : op == number;
    };
    ((Op::Later::template run<Op::in_grid>(due(Op::in_grid), worst), number++), ...);
    return worst;
}

}  // namespace warpmail::detail

// The contexts of the three widths.
#pragma once

#include "messages.cuh"
#include "views.cuh"

namespace warpmail {

// The level of a log line, as in Rust's `tracing`.
enum class Level : uint32_t { Error = 1, Warn, Info, Debug, Trace };

namespace detail {

template <class T>
WARPMAIL_INLINE size_t bytes_of(size_t count) {
    return count > SIZE_MAX / sizeof(T) ? SIZE_MAX : count * sizeof(T);
}

// THREADS threads copy `bytes` to the aligned `to`; without `from`, they write zeros.
template <uint32_t THREADS>
WARPMAIL_INLINE void fill(void* to, const void* from, uint32_t bytes) {
    const uint32_t me = THREADS == 1 ? 0 : threadIdx.x;
    const uint32_t wide = reinterpret_cast<uintptr_t>(from) % 16 == 0 ? bytes / 16 : 0;
#pragma unroll 1
    for (uint32_t index = me; index < wide; index += THREADS) {
        uint4 cell{};
        if (from) memcpy(&cell, aligned<const uint4>(from) + index, 16);
        memcpy(aligned<uint4>(to) + index, &cell, 16);
    }
#pragma unroll 1
    for (uint32_t index = wide * 16 + me; index < bytes; index += THREADS) {
        static_cast<uint8_t*>(to)[index] = from ? static_cast<const uint8_t*>(from)[index] : 0;
    }
}

struct Plus {
    template <class T>
    WARPMAIL_INLINE T operator()(T a, T b) const { return a + b; }
};

// Combines one value from each thread of the block, and gives all the same result.
template <class T, class Combine>
WARPMAIL_INLINE T combine_all(T mine, Combine combine) {
    static_assert(sizeof(T) <= PARTIAL_BYTES, "a reduced value can have at most 32 bytes");
    // A thread that has panicked waits at a barrier, and would never reach a shuffle.
    warpmail_sync();
#pragma unroll
    for (uint32_t distance = 16; distance > 0; distance /= 2) {
        uint32_t words[(sizeof(T) + 3) / 4] = {};
        memcpy(words, &mine, sizeof(T));
        for (uint32_t& word : words) word = __shfl_xor_sync(~0u, word, distance);
        T theirs;
        memcpy(&theirs, words, sizeof(T));
        mine = combine(mine, theirs);
        if (!std::is_same_v<Combine, Plus> || !std::is_arithmetic_v<T>) warpmail_sync();
    }
    T* partials = aligned<T>(warpmail_partials());
    if (threadIdx.x % 32 == 0) partials[threadIdx.x / 32] = mine;
    warpmail_sync();
    T all = partials[0];
    for (uint32_t warp = 1; warp < BLOCK_THREADS / 32; warp++) all = combine(all, partials[warp]);
    warpmail_sync();
    return all;
}

WARPMAIL_INLINE int count_votes(bool vote) { return combine_all(int{vote}, Plus{}); }

// What all contexts have. THREADS threads of each block run the handler.
template <class P, uint32_t THREADS>
class Context {
public:
    static constexpr uint32_t threads = THREADS;

    // The version of the parameters that this request sees. Invalid ones fail it, as `require` does.
    WARPMAIL_INLINE const typename P::Params& params() const {
        using Params = typename P::Params;
        if constexpr (!Layout<Params>::is_plain) {
            require(Layout<Params>::is_valid(warpmail_params()), "warpmail/contexts.cuh: invalid parameters", __LINE__);
        }
        return *aligned<const Params>(warpmail_params());
    }

    // The version of the weights that this request sees. They stay in device memory.
    WARPMAIL_INLINE const typename P::WeightTables& weights() const {
        using Tables = typename P::WeightTables;
        static_assert(Layout<Tables>::is_plain, "nothing checks the weights, so they can have no padding, bool or enum");
        const void* first = warpmail_weights();
        __builtin_assume(__isGlobal(first));
        return *aligned<const Tables>(first);
    }

    // The index of the lane that serves this request.
    WARPMAIL_INLINE size_t lane() const { return warpmail_lane(); }

    // Sends an event to the host, once. If the host is behind, it is dropped and counted.
    WARPMAIL_INLINE void emit(const typename P::Event& event) const {
        static_assert(sizeof(event) <= EVENT_BYTES, "an event can have at most 240 bytes");
        using Event = typename P::Event;
        if (!speaks()) return;
        if constexpr (Layout<Event>::is_plain) {
            warpmail_emit(EVENT_KIND, &event, size_of<Event>);
        } else {
            alignas(Event) uint8_t bytes[sizeof(Event)];
            memcpy(bytes, &event, sizeof(Event));
            Layout<Event>::clear_padding(bytes);
            warpmail_emit(EVENT_KIND, bytes, sizeof(Event));
        }
    }

    // Sends the first 240 bytes of `text`, followed by any integers, to the host's `tracing`.
    template <class... Integer>
    WARPMAIL_INLINE void log(Level level, const char* text, Integer... numbers) const {
        static_assert((std::is_integral_v<Integer> && ...), "a log line takes only integers: emit an event for more");
        if (!speaks()) return;
        char bytes[EVENT_BYTES];
        Text line{bytes, EVENT_BYTES, 0};
        line.words(text);
        ((line.letter(' '), line.integer(numbers)), ...);
        warpmail_emit(static_cast<uint32_t>(level), bytes, min(line.len, EVENT_BYTES));
    }

    // Makes `reply` `count` zeroed elements long. Fails if that is over `max_message_bytes`.
    template <class T>
    WARPMAIL_INLINE Status reply(Reply<T>& reply, size_t count) const {
        return reply_with(reply, Span<const T>(nullptr, count));
    }

    // Makes `reply` a copy of `elements`. Fails as `reply` does.
    template <class T>
    WARPMAIL_INLINE Status reply_with(Reply<T>& reply, Span<const std::remove_const_t<T>> elements) const {
        const size_t bytes = bytes_of<T>(elements.size());
        uint8_t* place = warpmail_output(min(bytes, size_t{UINT32_MAX}));
        if (!place) return {outcome(REPLY_TOO_LARGE, bytes)};
        fill<THREADS>(place, elements.data(), bytes);
        if (THREADS > 1) warpmail_sync();
        static_cast<Span<T>&>(reply) = {aligned<T>(place), elements.size()};
        *reply.written = bytes;
        return ok;
    }

protected:
    // Whether this thread speaks for all that run the same code.
    WARPMAIL_INLINE bool speaks() const {
        return THREADS == 1 || (threadIdx.x == 0 && (!replicated || warpmail_rank() == 0));
    }

    // Whether every block of a grid runs this code.
    bool replicated = false;
};

}  // namespace detail

// The context of a `thread` operation: one GPU thread serves the request.
template <class P>
class Thread : public detail::Context<P, 1> {
public:
    // Whether the request was cancelled or the runtime killed. On true, return `interrupted`.
    WARPMAIL_INLINE bool should_stop() const { return warpmail_should_stop() != 0; }
};

template <class P>
class Grid;

// The context of a `block` operation: 256 threads, told apart by `threadIdx.x`, run the handler.
// They share its output, state, scratch and buffers. All of them must call the same methods in
// the same order and return the same status.
template <class P>
class Block : public detail::Context<P, detail::BLOCK_THREADS> {
public:
    // A barrier for the handler's threads.
    WARPMAIL_INLINE void sync() const { warpmail_sync(); }

    // Calls `body(index)` once for each index below `count`, in parallel, between two barriers.
    template <class Body>
    WARPMAIL_INLINE void for_each(size_t count, Body body) const {
        sync();
        for (size_t index = threadIdx.x; index < count; index += this->threads) body(index);
        sync();
    }

    // Calls `body()` on one thread, between two barriers.
    template <class Body>
    WARPMAIL_INLINE void once(Body body) const {
        for_each(1, [&](size_t) { body(); });
    }

    // Combines `term(index)` for each index below `count`, in no fixed order, and gives every
    // thread the result. `identity` must change nothing when combined.
    template <class T, class Term, class Combine>
    WARPMAIL_INLINE T reduce(size_t count, T identity, Term term, Combine combine) const {
        T mine = identity;
        for (size_t index = threadIdx.x; index < count; index += this->threads) mine = combine(mine, term(index));
        return detail::combine_all(mine, combine);
    }

    // The sum of `term(index)` for each index below `count`.
    template <class Term>
    WARPMAIL_INLINE auto sum(size_t count, Term term) const {
        return reduce(count, std::decay_t<decltype(term(count))>{}, term, detail::Plus{});
    }

    // Makes `out` `count` zeroed elements of shared memory, which last until the handler returns.
    // Fails if the request has then asked for more than the program's `scratch` in all.
    template <class T>
    WARPMAIL_INLINE Status scratch(Span<T>& out, size_t count) {
        const size_t bytes = detail::bytes_of<T>(count), end = bytes > SIZE_MAX - used ? SIZE_MAX : used + bytes;
        if (end > P::scratch) return {detail::outcome(detail::SCRATCH_EXHAUSTED, end)};
        out = {detail::aligned<T>(warpmail_scratch() + used), count};
        used = (end + 15) / 16 * 16;
        detail::fill<detail::BLOCK_THREADS>(out.data(), nullptr, bytes);
        sync();
        return ok;
    }

    // Whether the request was cancelled or the runtime killed. All threads get the same answer,
    // at the cost of a barrier, which in the body of a grid handler spans the grid.
    WARPMAIL_INLINE bool should_stop() const {
        const bool stop = detail::count_votes(threadIdx.x == 0 && warpmail_should_stop()) != 0;
        return this->replicated ? warpmail_exchange(nullptr, 0, 0, stop ? interrupted.outcome : 0) != 0 : stop;
    }

private:
    friend class Grid<P>;
    // Bytes of scratch handed out.
    size_t used = 0;
};

// The context of a `grid` operation: every block of the runtime's grid runs the handler, on its
// own copy of the input, output, state and scratch. Block 0's output is the reply. All blocks must
// call the same methods of Grid in the same order and return the same status.
template <class P>
class Grid : public Block<P> {
public:
    WARPMAIL_INLINE Grid() { this->replicated = true; }

    // The number of blocks, and this one's place among them.
    WARPMAIL_INLINE size_t blocks() const { return warpmail_ranks(); }
    WARPMAIL_INLINE size_t rank() const { return warpmail_rank(); }

    // This block's private memory. It starts zeroed and is kept across requests and leases.
    WARPMAIL_INLINE typename P::Shard& shard() const {
        return *detail::aligned<typename P::Shard>(warpmail_shard(warpmail_rank()));
    }

    // A barrier for the whole grid, which also orders writes to buffers.
    WARPMAIL_INLINE void sync_across() const { warpmail_exchange(nullptr, 0, detail::FENCE, 0); }

    // Has each block fill its own equal part of `all`, which is scratch, with
    // `Status body(Block<P>&, Span<T> part)`, and then gives every block all the parts. Fails in
    // all blocks if `body` does in any, or if `all` is over 64 KiB with each part rounded up to 8 bytes.
    template <class T, class Body>
    WARPMAIL_INLINE Status gather(Span<T> all, Body body) const {
        static_assert(alignof(T) >= 4, "a gathered type must be aligned to at least 4 bytes");
        const size_t each = static_cast<uint32_t>(all.size()) / warpmail_ranks();
        // nvcc cannot give a template its caller's place, and __FILE__ would differ between machines.
        require(each * blocks() == all.size(), "warpmail/contexts.cuh", __LINE__);
        const size_t bytes = (each * sizeof(T) + 7) / 8 * 8 * blocks();
        if (bytes > detail::EXCHANGE_BYTES) return {detail::outcome(detail::EXCHANGE_TOO_LARGE, bytes)};
        Block<P> block;
        block.used = this->used;
        const Status mine = body(block, Span<T>(all.data() + rank() * each, each));
        const uint64_t worst = warpmail_exchange(all.data(), each * sizeof(T), 0, mine.outcome);
        // A block that failed sent nothing, and the copies of `all` must stay the same.
        if (worst != 0) this->for_each(all.size(), [&](size_t index) { memset(all.data() + index, 0, sizeof(T)); });
        return {worst};
    }

    // Calls `body(index)` once for each index below `count`, spread over every thread of the
    // grid, between two grid barriers.
    template <class Body>
    WARPMAIL_INLINE void for_each_across(size_t count, Body body) const {
        sync_across();
        const size_t stride = blocks() * this->threads;
        for (size_t index = rank() * this->threads + threadIdx.x; index < count; index += stride) body(index);
        sync_across();
    }

    // Like `reduce`, spread over the grid. Fails if the scratch has no room for one T from each block.
    template <class T, class Term, class Combine>
    WARPMAIL_INLINE Status reduce_across(T& result, size_t count, T identity, Term term, Combine combine) const {
        // A copy of the context, so that its scratch is free again afterwards.
        Grid inner = *this;
        Span<T> partials;
        WARPMAIL_TRY(inner.scratch(partials, blocks()));
        const size_t share = (count + blocks() - 1) / blocks(), from = min(share * rank(), count);
        WARPMAIL_TRY(inner.gather(partials, [&](Block<P>& block, Span<T> part) {
            const auto my_term = [&](size_t index) { return term(from + index); };
            const T mine = block.reduce(min(share, count - from), identity, my_term, combine);
            block.once([&] { *part.data() = mine; });
            return ok;
        }));
        result = this->reduce(blocks(), identity, [&](size_t rank) { return partials.data()[rank]; }, combine);
        return ok;
    }

    // Like `sum`, spread over the grid. Fails as `reduce_across` does.
    template <class T, class Term>
    WARPMAIL_INLINE Status sum_across(T& result, size_t count, Term term) const {
        return reduce_across(result, count, T{}, term, detail::Plus{});
    }
};

}  // namespace warpmail

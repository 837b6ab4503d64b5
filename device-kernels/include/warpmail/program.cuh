// From handlers' signatures to the functions that a program exports.
#pragma once

#include <utility>

#include "after.cuh"
#include "contexts.cuh"

namespace warpmail {

// The base of a program's struct, which redefines what it needs. The host's `program!` must
// declare the same types.
struct Program {
    // What each lane keeps between requests.
    using State = Nothing;
    // What the host can set for all requests.
    using Params = Nothing;
    // What handlers can emit.
    using Event = Nothing;
    // What each block of the grid keeps in shared memory.
    using Shard = Nothing;
    // What the host loads for all requests: a message with a field for each `Table` of its `weights!`.
    using WeightTables = Nothing;
    // Bytes of scratch shared memory for each request.
    static constexpr size_t scratch = 8192;
    // The blocks of the grid, unless the builder says otherwise.
    static constexpr size_t grid_blocks = 0;
    // The most requests that a handler with `Batch` arguments gets at once, up to 8.
    static constexpr size_t max_batch = detail::MAX_BATCH;

    // Gives a lane's zeroed state its first value.
    template <class State>
    static __device__ void init(State&) {}
};

// A `grid` handler that takes `Batch<const Input>` and `Batch<Output>` serves all the requests that
// are queued for it in one call. The two have one length, and if it fails, all the requests do.
template <class T>
struct Batch : Span<T> {};

// A `block` handler that takes `ZeroCopy<const T>` reads an input of over 8 KiB straight from the
// host's memory. That suits one whose threads read each element once, side by side.
template <class T>
struct ZeroCopy : Span<T> {};

namespace detail {

template <class T>
constexpr bool is_batch = false;
template <class T>
constexpr bool is_batch<Batch<T>> = true;
template <class T>
constexpr bool is_zero_copy = false;
template <class T>
constexpr bool is_zero_copy<ZeroCopy<T>> = true;

// The arguments of one of the `run` functions.
struct Request {
    uint32_t op;
    const uint8_t* input;
    uint32_t len;
    uint8_t* output;
};

template <class T>
constexpr bool never = false;

template <class T>
__device__ void describe_between(Text& text, const char* before, const char* after) {
    text.words(before);
    describe<std::remove_const_t<T>>(text);
    text.words(after);
}

// Whether all `count` elements at `first` are valid. THREADS threads ask together.
template <class T, uint32_t THREADS>
WARPMAIL_INLINE bool all_valid(const uint8_t* first, uint32_t count) {
    bool mine = true;
    for (uint32_t at = THREADS == 1 ? 0 : threadIdx.x; at < count; at += THREADS) {
        mine &= Layout<T>::is_valid(aligned<const T>(first) + at);
    }
    return THREADS == 1 ? mine : count_votes(!mine) == 0;
}

// Zeroes the padding of `count` elements at `first`, once all THREADS threads have finished with them.
template <class T, uint32_t THREADS>
WARPMAIL_INLINE void clear_all_padding(uint8_t* first, uint32_t count) {
    if (THREADS > 1) warpmail_sync();
    for (uint32_t at = THREADS == 1 ? 0 : threadIdx.x; at < count; at += THREADS) {
        Layout<T>::clear_padding(aligned<T>(first) + at);
    }
}

template <class T>
struct Input {
    static_assert(never<T>, "a handler's second argument is its input: const T& or Span<const T>");
};

template <class T>
struct Input<const T&> {
    using Element = T;
    template <uint32_t THREADS>
    static WARPMAIL_INLINE bool is_valid(const uint8_t* bytes, uint32_t) { return all_valid<T, 1>(bytes, 1); }
    static __device__ void describe(Text& text) { describe_between<T>(text, " ", ""); }
    static WARPMAIL_INLINE const T& view(const uint8_t* bytes, uint32_t) { return *aligned<const T>(bytes); }
};

template <class T>
struct Input<Span<const T>> {
    using Element = T;
    template <uint32_t THREADS>
    static WARPMAIL_INLINE bool is_valid(const uint8_t* bytes, uint32_t len) {
        return all_valid<T, THREADS>(bytes, len / sizeof(T));
    }
    static __device__ void describe(Text& text) { describe_between<T>(text, " [", "]"); }
    static WARPMAIL_INLINE Span<const T> view(const uint8_t* bytes, uint32_t len) {
        return {aligned<const T>(bytes), len / static_cast<uint32_t>(sizeof(T))};
    }
};

template <class T>
struct Input<Batch<const T>> : Input<Span<const T>> {
    static_assert(size_of<T> > 0, "the input of a batched operation needs a size");
    static __device__ void describe(Text& text) { describe_between<T>(text, " ", ""); }
    static WARPMAIL_INLINE Batch<const T> view(const uint8_t* bytes, uint32_t len) {
        return {Input<Span<const T>>::view(bytes, len)};
    }
};

template <class T>
struct Input<ZeroCopy<const T>> : Input<Span<const T>> {
    static WARPMAIL_INLINE ZeroCopy<const T> view(const uint8_t* bytes, uint32_t len) {
        return {Input<Span<const T>>::view(bytes, len)};
    }
};

// `with` calls `handler` on the output of `count` requests, and counts the reply's bytes in `written`.
template <class T>
struct Output {
    static_assert(never<T>, "a handler's third argument is its output: T& or Reply<T>");
};

template <class T>
struct Output<T&> {
    static __device__ void describe(Text& text) { describe_between<T>(text, " ", ""); }

    template <uint32_t THREADS, class Handler>
    static WARPMAIL_INLINE Status with(uint8_t* small, uint32_t, uint32_t& written, Handler handler) {
        uint8_t* place = sizeof(T) <= SMALL_BYTES ? small : warpmail_output(sizeof(T));
        if (sizeof(T) > SMALL_BYTES && !place) return {outcome(REPLY_TOO_LARGE, sizeof(T))};
        written = size_of<T>;
        if constexpr (THREADS == 1 && sizeof(T) <= 128) {
            // Stores that the handler overwrites can then be optimised away.
            memset(aligned<T>(place), 0, size_of<T>);
        } else if constexpr (size_of<T> > 0) {
            fill<THREADS>(place, nullptr, sizeof(T));
            if (THREADS > 1) warpmail_sync();
        }
        const Status status = handler(*aligned<T>(place));
        if constexpr (!Layout<T>::is_plain) {
            if (status.is_ok()) clear_all_padding<T, THREADS>(place, 1);
        }
        return status;
    }
};

template <class T>
struct Output<Reply<T>> {
    static __device__ void describe(Text& text) { describe_between<T>(text, " [", "]"); }

    template <uint32_t THREADS, class Handler>
    static WARPMAIL_INLINE Status with(uint8_t*, uint32_t, uint32_t& written, Handler handler) {
        Reply<T> reply{{}, &written};
        const Status status = handler(reply);
        if constexpr (!Layout<T>::is_plain) {
            if (status.is_ok()) clear_all_padding<T, THREADS>(warpmail_output(written), written / sizeof(T));
        }
        return status;
    }
};

template <class T>
struct Output<Batch<T>> {
    static __device__ void describe(Text& text) { describe_between<T>(text, " ", ""); }

    template <uint32_t THREADS, class Handler>
    static WARPMAIL_INLINE Status with(uint8_t*, uint32_t count, uint32_t& written, Handler handler) {
        written = count * size_of<T>;
        uint8_t* place = warpmail_output(written);
        if (!place) return {outcome(REPLY_TOO_LARGE, written)};
        fill<THREADS>(place, nullptr, written);
        warpmail_sync();
        Batch<T> outputs{{aligned<T>(place), count}};
        const Status status = handler(outputs);
        if constexpr (!Layout<T>::is_plain) {
            if (status.is_ok()) clear_all_padding<T, THREADS>(place, count);
        }
        return status;
    }
};

// An argument after the output: the state, or a buffer.
template <class T>
struct Extra {
    static_assert(never<T>, "after its output a handler takes State&, then In<T>, Out<T>, In2d<T> or Out2d<T>");
};

template <class State>
struct Extra<State&> {
    static __device__ void describe(Text&) {}
    static WARPMAIL_INLINE State& view(const BufferArg*) { return *aligned<State>(warpmail_state()); }
};

template <class T>
struct PlainElement {
    static_assert(Layout<std::remove_const_t<T>>::is_plain,
                  "nothing checks a buffer's elements, so they can have no padding, bool or enum: use numbers");
};

template <class T>
struct Extra<Span<T>> : PlainElement<T> {
    static __device__ void describe(Text& text) {
        describe_between<T>(text, std::is_const_v<T> ? " in<" : " out<", ">");
    }
    static WARPMAIL_INLINE Span<T> view(const BufferArg* buffer) {
        T* first = reinterpret_cast<T*>(buffer->address);
        __builtin_assume(__isGlobal(first));
        return {first, buffer->width};
    }
};

template <class T>
struct Extra<Rows<T>> : PlainElement<T> {
    static __device__ void describe(Text& text) {
        describe_between<T>(text, std::is_const_v<T> ? " in2d<" : " out2d<", ">");
    }
    static WARPMAIL_INLINE Rows<T> view(const BufferArg* buffer) { return Rows<T>(*buffer); }
};

// What a handler returns. `settle` leaves an error in the request's `output`.
template <class T>
struct Returned {
    static_assert(never<T>, "a handler returns Status, or FailureOr<E>");
};

template <>
struct Returned<Status> {
    static WARPMAIL_INLINE void describe(Text&) {}
    template <uint32_t THREADS>
    static WARPMAIL_INLINE Status settle(Status status, uint8_t*) { return status; }
};

template <class E>
struct Returned<FailureOr<E>> {
    static_assert(sizeof(E) <= ERROR_BYTES, "an error can have at most 96 bytes");

    static __device__ void describe(Text& text) { describe_between<E>(text, "error ", "\n"); }
    template <uint32_t THREADS>
    static WARPMAIL_INLINE Status settle(const FailureOr<E>& result, uint8_t* output) {
        if (result.status.outcome != outcome(FAILED_WITH, 0)) return result.status;
        // The handler may still be using its output in another thread.
        if (THREADS > 1) warpmail_sync();
        if (THREADS == 1 || threadIdx.x == 0) {
            memcpy(aligned<E>(output), &result.error, size_of<E>);
            Layout<E>::clear_padding(aligned<E>(output));
        }
        return {outcome(FAILED_WITH, size_of<E>)};
    }
};

template <class Function>
struct Signature {
    static_assert(never<Function>, "a handler is `__device__ Status name(context&, input, output, ...)`");
};

template <class R, template <class> class Width, class P, class I, class O, class... Rest>
struct Signature<R (*)(Width<P>&, I, O, Rest...)> {
    using Of = P;
    using Context = Width<P>;
    static constexpr size_t states = (0 + ... + std::is_reference_v<Rest>);
    static constexpr size_t buffers = sizeof...(Rest) - states;
    static constexpr bool in_grid = std::is_same_v<Context, Grid<P>>;

    template <class First = void, class...>
    static constexpr bool starts_with_state = std::is_same_v<First, typename P::State&>;
    static_assert(states == starts_with_state<Rest...>, "the state, as P::State&, comes once, before any buffer");
    static_assert(is_batch<I> == is_batch<O>, "a handler takes both its input and its output as a Batch, or neither");
    static_assert(!is_batch<I> || (in_grid && buffers == 0),
                  "only a grid handler without buffers can take a Batch");
    static_assert(!is_zero_copy<I> || std::is_same_v<Context, Block<P>>, "only a block handler can take ZeroCopy");

    template <bool HAS_AFTER>
    static __device__ __noinline__ void describe(Text& text) {
        text.words(Context::threads == 1 ? " thread" : in_grid ? " grid" : " block");
        // The host lets stateless requests run side by side.
        text.words(states || HAS_AFTER ? " stateful" : " stateless");
        Input<I>::describe(text);
        Output<O>::describe(text);
        (Extra<Rest>::describe(text), ...);
        text.letter('\n');
        Returned<R>::describe(text);
        if constexpr (is_batch<I>) {
            static_assert(P::max_batch >= 1 && P::max_batch <= MAX_BATCH, "`max_batch` must be from 1 to 8");
            text.words("batched ");
            text.number(P::max_batch);
            text.letter('\n');
        }
        if constexpr (is_zero_copy<I>) text.words("zero_copy\n");
    }

    template <auto HANDLER, size_t... PLACE>
    static WARPMAIL_INLINE uint64_t run(Request request, std::index_sequence<PLACE...>) {
        constexpr uint32_t skip = buffers * sizeof(BufferArg);
        if constexpr (!Layout<typename Input<I>::Element>::is_plain) {
            if (!Input<I>::template is_valid<Context::threads>(request.input + skip, request.len - skip)) {
                return outcome(INVALID_INPUT, 0);
            }
        }
        Context context;
        uint32_t written = 0;
        const uint32_t count = is_batch<I> ? request.len / sizeof(typename Input<I>::Element) : 1;
        const Status status = Output<O>::template with<Context::threads>(request.output, count, written, [&](auto& output) {
            const R result = HANDLER(context, Input<I>::view(request.input + skip, request.len - skip), output,
                                     Extra<Rest>::view(aligned<const BufferArg>(request.input) + PLACE - states)...);
            return Returned<R>::template settle<Context::threads>(result, request.output);
        });
        return status.is_ok() ? written : status.outcome;
    }
};

// What WARPMAIL_OPERATION makes.
template <auto HANDLER, auto AFTER = nullptr>
struct Operation : Signature<decltype(HANDLER)> {
    using Base = Signature<decltype(HANDLER)>;
    using Later = After<AFTER, typename Base::Context, typename Base::Of::State, Base::states != 0>;
    const char* name;

    WARPMAIL_INLINE explicit Operation(const char* name) : name(name) {}

    // Runs the request if it is for this operation, whose number is `number`.
    template <bool BLOCK>
    static WARPMAIL_INLINE bool try_run(Request request, uint32_t number, uint64_t& result) {
        if constexpr (BLOCK == (Base::Context::threads > 1)) {
            if (request.op == number) {
                result = Base::template run<HANDLER>(request, std::make_index_sequence<Base::states + Base::buffers>{});
                return true;
            }
        }
        return false;
    }
};

template <bool BLOCK, class... Op>
WARPMAIL_INLINE uint64_t run(Request request, Op...) {
    uint64_t result = outcome(UNKNOWN_OPERATION, 0);
    uint32_t number = 0;
    (void)(Op::template try_run<BLOCK>(request, number++, result) || ...);
    return result;
}

template <class P, class... Op>
WARPMAIL_INLINE uint32_t describe_program(Text text, Op... operations) {
    static_assert((std::is_same_v<typename Op::Of, P> && ...), "a handler's context names another program");
    describe_between<typename P::State>(text, "state ", "\n");
    describe_between<typename P::Params>(text, "params ", "\n");
    describe_between<typename P::Event>(text, "event ", "\n");
    describe_between<typename P::Shard>(text, "shard ", "\nscratch ");
    text.number(P::scratch);
    if constexpr (P::grid_blocks > 0) {
        // The host reads this comment, since it must know before it can run any of the code.
        asm volatile("// warpmail: grid_blocks %0" ::"n"(static_cast<uint32_t>(P::grid_blocks)));
        text.words("\ngrid_blocks ");
        text.number(P::grid_blocks);
    }
    text.letter('\n');
    if constexpr (size_of<typename P::WeightTables> > 0) describe_between<typename P::WeightTables>(text, "tables ", "\n");
    ((text.words("op "), text.words(operations.name), Op::template describe<Op::Later::given>(text)), ...);
    return text.len;
}

}  // namespace detail
}  // namespace warpmail

// An operation for WARPMAIL_PROGRAM: the name that the host's `program!` gives it, its handler, and
// optionally a function to run after each reply.
#define WARPMAIL_OPERATION(Name, ...) ::warpmail::detail::Operation<&__VA_ARGS__>(#Name)

// Exports the program `P` with these operations. Use it once, at the end of the file.
#define WARPMAIL_PROGRAM(P, ...)                                                                             \
    extern "C" __device__ uint64_t warpmail_v1_run_thread(uint32_t warpmail_op, const uint8_t* warpmail_in,  \
                                                          uint32_t warpmail_len, uint8_t* warpmail_out) {    \
        return ::warpmail::detail::run<false>({warpmail_op, warpmail_in, warpmail_len, warpmail_out}, __VA_ARGS__); \
    }                                                                                                        \
    extern "C" __device__ uint64_t warpmail_v1_run_block(uint32_t warpmail_op, const uint8_t* warpmail_in,   \
                                                         uint32_t warpmail_len, uint8_t* warpmail_out) {     \
        return ::warpmail::detail::run<true>({warpmail_op, warpmail_in, warpmail_len, warpmail_out}, __VA_ARGS__); \
    }                                                                                                        \
    extern "C" __device__ uint32_t warpmail_v1_has_after(uint32_t warpmail_op) {                             \
        return ::warpmail::detail::has_after(warpmail_op, __VA_ARGS__);                                      \
    }                                                                                                        \
    extern "C" __device__ uint64_t warpmail_v1_after(uint32_t warpmail_op) {                                 \
        return ::warpmail::detail::after<false>(warpmail_op, __VA_ARGS__);                                   \
    }                                                                                                        \
    extern "C" __device__ uint64_t warpmail_v1_begin(uint32_t warpmail_flags) {                              \
        return ::warpmail::detail::after<true>(warpmail_flags, __VA_ARGS__);                                 \
    }                                                                                                        \
    extern "C" __device__ void warpmail_v1_init(uint8_t* warpmail_place) {                                   \
        P::init(*::warpmail::detail::aligned<P::State>(warpmail_place));                                     \
    }                                                                                                        \
    extern "C" __device__ uint32_t warpmail_v1_describe(char* warpmail_out, uint32_t warpmail_capacity) {    \
        return ::warpmail::detail::describe_program<P>({warpmail_out, warpmail_capacity, 0}, __VA_ARGS__);   \
    }

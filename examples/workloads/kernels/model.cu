// One step of a model of src/models/ as a kernel of its own, with a warp for each unit of a layer.
//
// Its `f16` weights come from L2 into registers while the request crosses the bus. An LSTM does the half
// of the next step that needs no input after the reply. src/models/graph.rs lays the weights out.
#include "launched.cuh"

#if defined(LSTM_S)
constexpr u32 INPUTS = 128, UNITS = 96, LAYERS = 2;
#elif defined(LSTM_M)
constexpr u32 INPUTS = 192, UNITS = 160, LAYERS = 3;
#elif defined(LSTM_L)
constexpr u32 INPUTS = 512, UNITS = 736, LAYERS = 4;
#elif defined(LSTM_ODD)
constexpr u32 INPUTS = 100, UNITS = 72, LAYERS = 3;
#elif defined(MLP)
constexpr u32 INPUTS = 784, UNITS = 1024, LAYERS = 3;
#endif

constexpr u32 THREADS = 256, WARPS = THREADS / 32, OUTPUTS = 10, WIDEST = 1024;
static_assert(UNITS % WARPS == 0 && UNITS / WARPS <= MOST_BLOCKS);

// A value and the number of the call that wrote it.
struct Word {
    u64 bits;

    __device__ void post(float value, u32 call) {
        asm volatile("st.relaxed.gpu.global.u64 [%0], %1;" :: "l"(this), "l"(u64(call) << 32 | __float_as_uint(value)));
    }

    __device__ u64 peek() const {
        u64 seen;
        asm volatile("ld.relaxed.gpu.global.u64 %0, [%1];" : "=l"(seen) : "l"(this));
        return seen;
    }
};

struct Work {
    u32 calls[MOST_BLOCKS];
    // The request, and then each layer's outputs.
    Word words[1 + LAYERS][WIDEST];
    float4 ahead[LAYERS][UNITS];
    float memories[LAYERS][UNITS];
};
static_assert(sizeof(Work) <= WORK_BYTES);

// The block waits for `COUNT` words, and leaves them in `values` with zeros behind them.
template <u32 COUNT>
__device__ void receive(const Word* words, u32 call, float* values) {
    constexpr u32 DEPTH = (COUNT + THREADS - 1) / THREADS;
    u64 seen[DEPTH] = {};
    for (u32 tries = 0;; tries++) {
        bool whole = true;
#pragma unroll
        for (u32 at = 0; at < DEPTH; at++) {
            if (at * THREADS + threadIdx.x >= COUNT) continue;
            seen[at] = words[at * THREADS + threadIdx.x].peek();
        }
#pragma unroll
        for (u32 at = 0; at < DEPTH; at++) whole &= at * THREADS + threadIdx.x >= COUNT || seen[at] >> 32 == call;
        if (whole) break;
        if (tries == MOST_TRIES) asm volatile("exit;");
    }
#pragma unroll
    for (u32 at = 0; at < DEPTH; at++) values[at * THREADS + threadIdx.x] = __uint_as_float(seen[at]);
    __syncthreads();
}

__device__ inline float widen(u32 bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"((unsigned short)bits));
    return value;
}

// One unit's `GATES` rows of a matrix, spread over a warp.
template <u32 GATES, u32 COLUMNS>
struct Rows {
    static constexpr u32 EACH = 8 / GATES, TURNS = (COLUMNS + 32 * EACH - 1) / (32 * EACH);
    uint4 reads[TURNS];

    // Loads them from the matrix of `units` at `data`, and moves `data` past that.
    __device__ Rows(const uint4*& data, u32 units, u32 unit) {
#pragma unroll
        for (u32 turn = 0; turn < TURNS; turn++) {
            const uint4* from = data + (min(unit, units - 1) * TURNS + turn) * 32 + threadIdx.x % 32;
            uint4& to = reads[turn];
            asm volatile("ld.global.nc.v4.u32 {%0, %1, %2, %3}, [%4];" : "=r"(to.x), "=r"(to.y), "=r"(to.z), "=r"(to.w) : "l"(from));
        }
        data += units * TURNS * 32;
    }

    // Adds their product with `values` to `start`, in every thread.
    __device__ float4 times(const float* values, float4 start) const {
        float sums[4] = {};
#pragma unroll
        for (u32 turn = 0; turn < TURNS; turn++) {
            const u32 words[] = {reads[turn].x, reads[turn].y, reads[turn].z, reads[turn].w};
#pragma unroll
            for (u32 at = 0; at < 8; at++) {
                sums[at % GATES] += widen(words[at / 2] >> at % 2 * 16) * values[(32 * turn + threadIdx.x % 32) * EACH + at / GATES];
            }
        }
#pragma unroll
        for (u32 at = 0; at < 5 * GATES; at++) sums[at % GATES] += __shfl_xor_sync(~0u, sums[at % GATES], 1 << at / GATES);
        return {start.x + sums[0], start.y + sums[1], start.z + sums[2], start.w + sums[3]};
    }
};

__device__ inline float4 load_biases(const uint4*& data, u32 units, u32 unit) {
    data += units;
    return __ldg(reinterpret_cast<const float4*>(data - units) + min(unit, units - 1));
}

template <u32 COLUMNS, u32 ROWS>
struct Dense {
    Rows<1, COLUMNS> rows;
    float4 bias;

    __device__ Dense(const uint4*& data, u32 unit) : rows(data, ROWS, unit), bias(load_biases(data, ROWS, unit)) {}
    __device__ float of(const float* values) const { return rows.times(values, bias).x; }
};

// Reads of one address in host memory do not overlap, so only one block reads the request there.
struct Inputs {
    float numbers[(INPUTS + THREADS - 1) / THREADS] = {};

    __device__ explicit Inputs(const float* request) {
#pragma unroll
        for (u32 at = 0; at * THREADS < INPUTS; at++) {
            if (blockIdx.x == 0 && at * THREADS + threadIdx.x < INPUTS) numbers[at] = __ldg(request + at * THREADS + threadIdx.x);
        }
    }

    __device__ void share(Work* work, u32 call, float* values) const {
#pragma unroll
        for (u32 at = 0; at * THREADS < INPUTS; at++) {
            if (blockIdx.x == 0) work->words[0][at * THREADS + threadIdx.x].post(numbers[at], call);
        }
        receive<INPUTS>(work->words[0], call, values);
    }
};

#ifdef MLP
extern "C" __global__ __launch_bounds__(THREADS) void from_memory(const uint4* data, Work* work, u64* reply, const float* request) {
    __shared__ alignas(16) float values[1 + LAYERS][WIDEST];
    const Inputs inputs(request);
    const u32 call = work->calls[blockIdx.x] + 1, warp = threadIdx.x / 32, unit = blockIdx.x * WARPS + warp;
    const bool speaks = threadIdx.x % 32 == 0;
    const Dense<INPUTS, UNITS> first(data, unit);
    const Dense<UNITS, UNITS> second(data, unit);
    const Dense<UNITS, 256> third(data, unit);
    const uint4* again = data;
    const Dense<256, OUTPUTS> head[] = {{data, warp}, {again, WARPS + warp}};
    inputs.share(work, call, values[0]);
    float value = fmaxf(first.of(values[0]), 0);
    if (speaks) work->words[1][unit].post(value, call);
    receive<UNITS>(work->words[1], call, values[1]);
    value = fmaxf(second.of(values[1]), 0);
    if (speaks) work->words[2][unit].post(value, call);
    if (threadIdx.x == 0) work->calls[blockIdx.x] = call;
    if (unit >= 256) return;
    receive<UNITS>(work->words[2], call, values[2]);
    value = fmaxf(third.of(values[2]), 0);
    if (speaks) work->words[3][unit].post(value, call);
    if (blockIdx.x != 0) return;
    receive<256>(work->words[3], call, values[3]);
    const float scores[] = {head[0].of(values[3]), head[1].of(values[3])};
    if (speaks) reply_word(reply, warp, __float_as_uint(scores[0]), call);
    if (speaks && WARPS + warp < OUTPUTS) reply_word(reply, WARPS + warp, __float_as_uint(scores[1]), call);
}
#else
__device__ inline float sigmoid(float x) { return __fdividef(1, 1 + __expf(-x)); }

// Layer `INDEX` and those after it.
template <u32 INDEX>
struct Stack {
    Rows<4, INDEX == 0 ? INPUTS : UNITS> rows;
    const uint4* own;
    float4 ahead;
    float memory;
    Stack<INDEX + 1> rest;

    __device__ static float4 skip_own(const uint4*& data, const Work* work, u32 unit) {
        data += UNITS * Rows<4, UNITS>::TURNS * 32;
        const float4 bias = load_biases(data, UNITS, unit), sums = work->ahead[INDEX][unit];
        return {bias.x + sums.x, bias.y + sums.y, bias.z + sums.z, bias.w + sums.w};
    }

    __device__ Stack(const uint4*& data, const Work* work, u32 unit)
        : rows(data, UNITS, unit), own(data), ahead(skip_own(data, work, unit)), memory(work->memories[INDEX][unit]), rest(data, work, unit) {}

    __device__ void step(Work* work, u32 call, u32 unit, float (*values)[WIDEST]) {
        const float4 sum = rows.times(values[INDEX], ahead);
        memory = sigmoid(sum.y) * memory + sigmoid(sum.x) * (2 * sigmoid(2 * sum.z) - 1);
        if (threadIdx.x % 32 == 0) work->words[1 + INDEX][unit].post(sigmoid(sum.w) * (2 * sigmoid(2 * memory) - 1), call);
        receive<UNITS>(work->words[1 + INDEX], call, values[1 + INDEX]);
        rest.step(work, call, unit, values);
    }

    __device__ void catch_up(Work* work, u32 unit, float (*values)[WIDEST]) {
        const float4 sums = Rows<4, UNITS>(own, UNITS, unit).times(values[1 + INDEX], {});
        if (threadIdx.x % 32 == 0) work->ahead[INDEX][unit] = sums, work->memories[INDEX][unit] = memory;
        rest.catch_up(work, unit, values);
    }
};

template <>
struct Stack<LAYERS> {
    __device__ Stack(const uint4*&, const Work*, u32) {}
    __device__ void step(Work*, u32, u32, float (*)[WIDEST]) {}
    __device__ void catch_up(Work*, u32, float (*)[WIDEST]) {}
};

extern "C" __global__ __launch_bounds__(THREADS) void from_memory(const uint4* data, Work* work, u64* reply, const float* request) {
    __shared__ alignas(16) float values[1 + LAYERS][WIDEST];
    const Inputs inputs(request);
    const u32 call = work->calls[blockIdx.x] + 1, unit = blockIdx.x * WARPS + threadIdx.x / 32;
    Stack<0> stack(data, work, unit);
    const Dense<UNITS, 1> head(data, 0);
    inputs.share(work, call, values[0]);
    stack.step(work, call, unit, values);
    if (unit == 0) {
        const float prediction = head.of(values[LAYERS]);
        if (threadIdx.x < OUTPUTS) reply_word(reply, threadIdx.x, threadIdx.x == 0 ? __float_as_uint(prediction) : 0, call);
    }
    if (threadIdx.x == 0) work->calls[blockIdx.x] = call;
    stack.catch_up(work, unit, values);
}
#endif

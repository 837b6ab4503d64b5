// One tick of src/tick/tuned.rs as a kernel of its own: 24 blocks of 128 threads, a warp for each
// unit. Its weights come from L2 into registers while the request crosses the bus.
#include "launched.cuh"

constexpr u32 INPUTS = 128, UNITS = 96, BLOCKS = 24, OWN = UNITS / BLOCKS;

// `Weights` of src/tick/handlers.rs, one for each block.
struct Weights {
    float4 first[OWN][INPUTS + UNITS], second[OWN][2 * UNITS], bias[2][OWN];
    float readout[OWN];
    u32 rank[4];
};

struct Work : Common {
    Cell outputs[UNITS], terms[UNITS];
    float cells[2][UNITS], second[UNITS];
    // Each block's copy of the first layer's last outputs.
    float recurrent[BLOCKS][UNITS];
};

__device__ inline float sigmoid(float x) { return __fdividef(1, 1 + __expf(-x)); }

__device__ inline float warp_sum(float sum) {
    for (u32 bits = 1; bits < 32; bits *= 2) sum += __shfl_xor_sync(~0u, sum, bits);
    return sum;
}

template <u32 TURNS>
__device__ void load_row(float4 (&weights)[TURNS], const float4* row) {
#pragma unroll
    for (u32 turn = 0; turn < TURNS; turn++) weights[turn] = row[32 * turn + threadIdx.x % 32];
}

// Updates `cell`, and returns the unit's output.
template <u32 TURNS>
__device__ float unit_step(const float4 (&weights)[TURNS], float4 bias, const float* inputs, float& cell) {
    float4 sum = {};
#pragma unroll
    for (u32 turn = 0; turn < TURNS; turn++) {
        float4 weight = weights[turn];
        float x = inputs[32 * turn + threadIdx.x % 32];
        sum = {sum.x + weight.x * x, sum.y + weight.y * x, sum.z + weight.z * x, sum.w + weight.w * x};
    }
    sum = {warp_sum(sum.x) + bias.x, warp_sum(sum.y) + bias.y, warp_sum(sum.z) + bias.z, warp_sum(sum.w) + bias.w};
    cell = sigmoid(sum.y) * cell + sigmoid(sum.x) * (2 * sigmoid(2 * sum.z) - 1);
    return sigmoid(sum.w) * (2 * sigmoid(2 * cell) - 1);
}

template <class Number>
__device__ void serve(const Weights* all, Work* work, u64* reply, u32 call, Number number) {
    __shared__ float inputs[INPUTS + UNITS], outputs[2 * UNITS];
    const u32 thread = threadIdx.x, lane = thread % 32, own = thread / 32, unit = blockIdx.x * OWN + own;
    const Weights& weights = all[blockIdx.x];
    float4 first[(INPUTS + UNITS) / 32], second[2 * UNITS / 32];
    load_row(first, weights.first[own]);
    load_row(second, weights.second[own]);
    float4 bias[] = {weights.bias[0][own], weights.bias[1][own]};
    float cells[] = {work->cells[0][unit], work->cells[1][unit]};
    float readout = weights.readout[own], last = work->second[unit];
    if (thread < UNITS) inputs[INPUTS + thread] = work->recurrent[blockIdx.x][thread];
    inputs[thread] = number();
    __syncthreads();

    float output = unit_step(first, bias[0], inputs, cells[0]);
    if (lane == 0) work->outputs[unit].post(u64(__float_as_uint(last)) << 32 | __float_as_uint(output), call);
    if (thread < UNITS) {
        u64 pair = work->outputs[thread].await(call);
        work->recurrent[blockIdx.x][thread] = outputs[thread] = __uint_as_float(pair);
        outputs[UNITS + thread] = __uint_as_float(pair >> 32);
    }
    __syncthreads();

    output = unit_step(second, bias[1], outputs, cells[1]);
    if (lane == 0) {
        work->terms[unit].post(__float_as_uint(output * readout), call);
        work->cells[0][unit] = cells[0];
        work->cells[1][unit] = cells[1];
        work->second[unit] = output;
        work->calls[blockIdx.x] = call;
    }
    if (blockIdx.x != 0) return;
    if (thread < UNITS) inputs[thread] = __uint_as_float(work->terms[thread].await(call));
    __syncthreads();
    float prediction = warp_sum(inputs[lane] + inputs[32 + lane] + inputs[64 + lane]);
    if (thread == 0) reply_word(reply, 0, __float_as_uint(prediction), call);
}

KERNELS(Weights, Work, 32 * OWN)

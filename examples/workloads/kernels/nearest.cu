// One search of src/nearest/handlers.rs as a kernel of its own: up to 128 blocks of 256 threads, a
// thread for each vector. The vectors come from L2 into registers while the query crosses the bus.
#include "launched.cuh"

constexpr u32 PIECES = REQUEST_WORDS / 4, THREADS = 256, WARPS = 8, NEIGHBOURS = 10, GROUPS = 32;

// One block's vectors, so laid out that the reads of a warp are adjacent.
struct Vectors {
    float4 pieces[PIECES][THREADS];
};

struct Work : Common {
    Cell best[MOST_BLOCKS * NEIGHBOURS];
};

__device__ inline u32 votes(bool vote) { return __popc(__ballot_sync(~0u, vote)); }

// Calls `place(rank, key)` for the ten smallest of `count` keys, as src/nearest/select.rs does.
template <u32 RUN, u32 RUNS, class Place>
__device__ void smallest(const u64* keys, u32 count, Place place) {
    __shared__ u64 found[GROUPS * RUNS * RUN];
    __shared__ u32 minima[GROUPS], bound, within;
    const u32 thread = threadIdx.x, lane = thread % 32;
    __syncthreads();
    if (thread < GROUPS) {
        u32 mine = ~0u;
        for (u32 run = 0; run < RUNS; run++) {
            u32 head = (run * GROUPS + thread) * RUN;
            mine = min(mine, head < count ? u32(keys[head] >> 32) : ~0u);
        }
        minima[thread] = mine;
        within = 0;
    }
    __syncthreads();
#pragma unroll
    for (u32 turn = 0; turn < GROUPS / WARPS; turn++) {
        u32 group = turn * WARPS + thread / 32, mine = minima[group], theirs = minima[lane];
        if (votes(theirs < mine || (theirs == mine && lane < group)) == NEIGHBOURS - 1) bound = mine;
    }
    __syncthreads();
#pragma unroll
    for (u32 turn = 0; turn < GROUPS * RUNS * RUN / THREADS; turn++) {
        u32 at = turn * THREADS + thread;
        if (at < count && keys[at] >> 32 <= bound) found[atomicInc(&within, 0xffff)] = keys[at];
    }
    __syncthreads();
#pragma unroll 1
    for (u32 at = thread / 32; at < within; at += WARPS) {
        u32 below = 0;
#pragma unroll 1
        for (u32 other = lane; other - lane < within; other += 32) {
            below += votes(other < within && found[other] < found[at]);
        }
        if (below < NEIGHBOURS && lane == 0) place(below, found[at]);
    }
}

template <class Number>
__device__ void serve(const Vectors* all, Work* work, u64* reply, u32 call, Number number) {
    __shared__ float4 query[PIECES];
    __shared__ u64 keys[MOST_BLOCKS * NEIGHBOURS];
    const u32 thread = threadIdx.x;
    float4 vector[PIECES], sum = {};
#pragma unroll
    for (u32 piece = 0; piece < PIECES; piece++) vector[piece] = all[blockIdx.x].pieces[piece][thread];
    if (thread < REQUEST_WORDS) reinterpret_cast<float*>(query)[thread] = number();
    __syncthreads();
#pragma unroll
    for (u32 piece = 0; piece < PIECES; piece++) {
        float4 a = vector[piece], b = query[piece], gap = {a.x - b.x, a.y - b.y, a.z - b.z, a.w - b.w};
        sum = {sum.x + gap.x * gap.x, sum.y + gap.y * gap.y, sum.z + gap.z * gap.z, sum.w + gap.w * gap.w};
    }
    keys[thread] = u64(__float_as_uint((sum.x + sum.y) + (sum.z + sum.w))) << 32 | (blockIdx.x * THREADS + thread);
    smallest<1, 8>(keys, THREADS, [&](u32 rank, u64 key) { work->best[blockIdx.x * NEIGHBOURS + rank].post(key, call); });
    if (thread == 0) work->calls[blockIdx.x] = call;
    if (blockIdx.x != 0) return;

    constexpr u32 EACH = MOST_BLOCKS * NEIGHBOURS / THREADS;
    const u32 count = gridDim.x * NEIGHBOURS;
    bool missing = true;
    for (u32 tries = 0; missing; tries++) {
        if (tries == MOST_TRIES) return;
        Cell seen[EACH];
#pragma unroll
        for (u32 turn = 0; turn < EACH; turn++) seen[turn] = work->best[min(turn * THREADS + thread, count - 1)].peek();
        missing = false;
#pragma unroll
        for (u32 turn = 0; turn < EACH; turn++) {
            missing |= seen[turn].tag != call;
            keys[turn * THREADS + thread] = seen[turn].value;
        }
    }
    smallest<NEIGHBOURS, 4>(keys, count, [&](u32 rank, u64 key) {
        reply_word(reply, 2 * rank, key, call);
        reply_word(reply, 2 * rank + 1, key >> 32, call);
    });
}

KERNELS(Vectors, Work, THREADS)

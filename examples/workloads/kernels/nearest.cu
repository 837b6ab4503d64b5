// One search of src/nearest/handlers.rs as a kernel of its own: up to 128 blocks of 256 threads, a
// thread for each vector. The vectors come from L2 into registers while the query crosses the bus.
#include "launched.cuh"

constexpr u32 PIECES = REQUEST_WORDS / 4, THREADS = 256, NEIGHBOURS = 10, GROUPS = 32;

// One block's vectors, so laid out that the reads of a warp are adjacent.
struct Vectors {
    float4 pieces[PIECES][THREADS];
};

struct Work : Common {
    Cell best[MOST_BLOCKS * NEIGHBOURS];
};

// Calls `place(rank, key)` for the ten smallest of `count` keys, as src/nearest/select.rs does.
template <u32 RUN, u32 RUNS, class Place>
__device__ void smallest(const u64* keys, u32 count, Place place) {
    constexpr u32 ROOM = NEIGHBOURS * RUNS * RUN;
    __shared__ alignas(16) u64 minima[GROUPS], found[ROOM], bound;
    __shared__ u32 within;
    const u32 thread = threadIdx.x;
    for (u32 at = thread; at < ROOM; at += THREADS) found[at] = ~0ull;
    if (thread == 0) bound = ~0ull, within = 0;
    __syncthreads();
    if (thread < GROUPS) {
        u64 mine = ~0ull;
        for (u32 run = 0; run < RUNS; run++) {
            u32 head = (run * GROUPS + thread) * RUN;
            mine = min(mine, head < count ? keys[head] : ~0ull);
        }
        minima[thread] = mine;
        __syncwarp();
        u32 below = 0;
        for (u64 other : minima) below += other < mine;
        if (below == NEIGHBOURS - 1) bound = mine;
    }
    __syncthreads();
#pragma unroll
    for (u32 at = thread; at < GROUPS * RUNS * RUN; at += THREADS) {
        if (at < count && keys[at] <= bound) found[atomicAdd(&within, 1)] = keys[at];
    }
    __syncthreads();
    for (u32 at = thread; at < within; at += THREADS) {
        u32 below = 0;
        for (u32 first = 0; first < within; first += 16) {
            for (u32 other = 0; other < 16; other++) below += found[first + other] < found[at];
        }
        if (below < NEIGHBOURS) place(below, found[at]);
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

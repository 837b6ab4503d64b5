// What the launched baselines share. They use nothing of warpmail, but the same techniques: blocks
// talk in tagged cells, and the reply needs no fence. The host's side is src/launched.rs.
//
// All blocks of a launch wait for each other, so they must fit on the GPU together.
#pragma once

using u32 = unsigned;
using u64 = unsigned long long;

constexpr u32 WORK_BYTES = 128 * 1024;
constexpr u32 REQUEST_WORDS = 128;
constexpr u32 MOST_BLOCKS = 128;
// A block gives up after about a second without a cell, and the host then reports no reply.
constexpr u32 MOST_TRIES = 1 << 22;

struct Request {
    float numbers[REQUEST_WORDS];
};

// Eight bytes and the number of the call that wrote them, read and written in one access.
struct alignas(16) Cell {
    u64 value, tag;

    __device__ void post(u64 posted, u32 call) {
        asm volatile("{ .reg .b128 c; mov.b128 c, {%1, %2}; st.relaxed.gpu.global.b128 [%0], c; }"
                     :: "l"(this), "l"(posted), "l"(u64(call)));
    }

    __device__ Cell peek() const {
        Cell seen;
        asm volatile("{ .reg .b128 c; ld.relaxed.gpu.global.b128 c, [%2]; mov.b128 {%0, %1}, c; }"
                     : "=l"(seen.value), "=l"(seen.tag) : "l"(this));
        return seen;
    }

    __device__ u64 await(u32 call) const {
        for (u32 tries = 0; tries < MOST_TRIES; tries++) {
            Cell seen = peek();
            if (seen.tag == call) return seen.value;
        }
        asm volatile("exit;");
        return 0;
    }
};

// The start of every kernel's zeroed device memory.
struct Common {
    u32 calls[MOST_BLOCKS];
    Cell request[REQUEST_WORDS];
};

// Writes word `index` of the reply, beside its tag.
__device__ inline void reply_word(u64* reply, u32 index, u32 word, u32 call) {
    asm volatile("st.relaxed.sys.global.u64 [%0], %1;" :: "l"(reply + index), "l"(u64(call) << 32 | word));
}

// Defines the kernels around `serve(data, work, reply, call, number)`. The first 128 threads of
// each block call `number` for their part of the request, once their other loads are under way.
//
// Reads of one address in host memory do not overlap, so only one block reads a request there.
#define KERNELS(Data, Work, THREADS)                                                              \
    static_assert(sizeof(Work) <= WORK_BYTES);                                                    \
    extern "C" __global__ __launch_bounds__(THREADS) void from_arguments(                         \
        const Data* data, Work* work, u64* reply, const __grid_constant__ Request request) {      \
        u32 call = work->calls[blockIdx.x] + 1;                                                   \
        serve(data, work, reply, call, [&] { return request.numbers[threadIdx.x]; });             \
    }                                                                                             \
    extern "C" __global__ __launch_bounds__(THREADS) void from_memory(                            \
        const Data* data, Work* work, u64* reply, const Request* request) {                       \
        bool reads = blockIdx.x == 0 && threadIdx.x < REQUEST_WORDS;                              \
        float number = reads ? __ldg(&request->numbers[threadIdx.x]) : 0;                         \
        u32 call = work->calls[blockIdx.x] + 1;                                                   \
        serve(data, work, reply, call, [&] {                                                      \
            Cell& cell = work->request[threadIdx.x];                                              \
            if (!reads) return __uint_as_float(cell.await(call));                                 \
            cell.post(__float_as_uint(number), call);                                             \
            return number;                                                                        \
        });                                                                                       \
    }

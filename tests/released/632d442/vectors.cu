// A program of the first release: buffers, a grid, and CUDA's own shared memory and barrier.
#include <warpmail.cuh>

using namespace warpmail;

struct Vectors : Program {
    static constexpr size_t scratch = 1024;
};

__device__ Status axpy(Block<Vectors>& cx, const float& a, Nothing&, In<float> x, Out<float> y) {
    cx.for_each(y.size(), [&](size_t index) { y[index] += a * x[index]; });
    return ok;
}

__device__ Status number(Grid<Vectors>& cx, const uint32_t& first, Nothing&, Out<uint32_t> out) {
    cx.for_each_across(out.size(), [&](size_t index) { out[index] = first + index; });
    return ok;
}

// Dynamic shared memory starts with the program's scratch.
extern __shared__ uint32_t dynamic_words[];

// Thread 0 gets what thread 255 put in static shared memory, and what thread 254 put in dynamic.
__device__ Status pass(Block<Vectors>&, const uint32_t& first, uint32_t& out) {
    __shared__ uint32_t static_words[256];
    static_words[threadIdx.x] = dynamic_words[threadIdx.x] = first + threadIdx.x;
    __syncthreads();
    if (threadIdx.x == 0) out = static_words[255] + dynamic_words[254];
    return ok;
}

WARPMAIL_PROGRAM(Vectors,
                 WARPMAIL_OPERATION(Axpy, axpy),
                 WARPMAIL_OPERATION(Number, number),
                 WARPMAIL_OPERATION(Pass, pass))

// What a program without warpmail launches to sum a mapped buffer: one block of 256 threads.

extern "C" __global__ void sum(const ulonglong2* pairs, unsigned len, unsigned long long* total) {
    __shared__ unsigned long long of_warp[8];
    unsigned long long mine = 0;
    for (unsigned index = threadIdx.x; index < len; index += blockDim.x) {
        ulonglong2 pair = pairs[index];
        mine += pair.x + pair.y;
    }
    for (int step = 16; step > 0; step /= 2) mine += __shfl_xor_sync(~0u, mine, step);
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = mine;
    __syncthreads();
    if (threadIdx.x == 0) {
        for (int warp = 1; warp < 8; ++warp) mine += of_warp[warp];
        *total = mine;
    }
}

// Ordinary kernels, which stand for another library's work. Each is launched as one block.

extern "C" __global__ void fill(unsigned* words, unsigned len, unsigned value) {
    for (unsigned index = threadIdx.x; index < len; index += blockDim.x) words[index] = value;
}

extern "C" __global__ void copy(const unsigned* from, unsigned* to, unsigned len) {
    for (unsigned index = threadIdx.x; index < len; index += blockDim.x) to[index] = from[index];
}

// Runs until the flag is set, for some seconds at most.
extern "C" __global__ void linger(const volatile unsigned* flag) {
    for (unsigned look = 0; look < 5000000 && *flag == 0; ++look) {}
}

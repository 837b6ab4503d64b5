// The handlers. main.rs declares the same operations and types for the host.
#include <warpmail.cuh>

using namespace warpmail;

struct Ray {
    float x, y, z;
};
WARPMAIL_MESSAGE(Ray, x, y, z);

struct Geometry : Program {};

// The error code of a ray that has no direction.
constexpr uint32_t ZERO_LENGTH = 1;

// One thread for each request. CUDA's math library is there as in any kernel.
__device__ Status normalize(Thread<Geometry>&, const Ray& ray, Ray& unit) {
    const float length = norm3df(ray.x, ray.y, ray.z);
    if (length == 0) return failure(ZERO_LENGTH);
    unit = {ray.x / length, ray.y / length, ray.z / length};
    return ok;
}

// Code from an existing kernel of 256 threads, unchanged.
__device__ void count_bytes(const uint8_t* bytes, size_t size, uint32_t* counts) {
    __shared__ uint32_t bins[256];
    bins[threadIdx.x] = 0;
    __syncthreads();
    for (size_t index = threadIdx.x; index < size; index += blockDim.x) atomicAdd(&bins[bytes[index]], 1);
    __syncthreads();
    counts[threadIdx.x] = bins[threadIdx.x];
}

// One block for each request, on a message of any length.
__device__ Status histogram(Block<Geometry>&, Span<const uint8_t> bytes, uint32_t (&counts)[256]) {
    count_bytes(bytes.data(), bytes.size(), counts);
    return ok;
}

WARPMAIL_PROGRAM(Geometry,
                 WARPMAIL_OPERATION(Normalize, normalize),
                 WARPMAIL_OPERATION(Histogram, histogram))

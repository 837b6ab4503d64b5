// What lets the headers about messages compile for the host too, and without nvcc.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#ifdef __CUDACC__
#define WARPMAIL_BOTH __host__ __device__
#define WARPMAIL_BOTH_INLINE __host__ __device__ __forceinline__
#define WARPMAIL_BOTH_CALLED __host__ __device__ __noinline__
#else
#include <cstring>
#define WARPMAIL_BOTH
#define WARPMAIL_BOTH_INLINE inline
#define WARPMAIL_BOTH_CALLED
#endif

namespace warpmail::detail {

// Tells the compiler what the serve loop promises, so that it uses wide accesses.
template <class T>
WARPMAIL_BOTH_INLINE T* aligned(const void* place) {
    return static_cast<T*>(__builtin_assume_aligned(place, 16));
}

}  // namespace warpmail::detail

// A program that is hard to start, or that start-up must refuse, in the way that the -D option names.
#include <warpmail.cuh>

using namespace warpmail;

struct Faulty : Program {
#ifdef SCRATCH
    static constexpr size_t scratch = 250 * 1024;
#endif
};

#ifdef LOOKALIKE
extern "C" __device__ __noinline__ uint32_t next_warpmail_lane(uint32_t number) { return number + 1; }
#endif

__device__ Status work(Block<Faulty>& cx, const uint32_t& rounds, uint32_t& out) {
    uint32_t result = rounds;
#ifdef REGISTERS
    // Every value is needed in every round, so all are live at once.
    constexpr int LIVE = 320;
    uint32_t values[LIVE];
#pragma unroll
    for (int index = 0; index < LIVE; index++) values[index] = rounds + index;
#pragma unroll 1
    for (uint32_t round = 0; round < rounds; round++) {
#pragma unroll
        for (int index = 0; index < LIVE; index++) result = values[index] = values[index] * 3 + result;
    }
#endif
#ifdef LOOKALIKE
    result = next_warpmail_lane(rounds);
#endif
#ifdef STATIC_SHARED
    // With the scratch, this is nearly all that a Turing GPU has room for.
    __shared__ uint32_t words[3000];
    cx.for_each(3000, [&](size_t index) { words[index] = rounds + index; });
    result = words[(rounds * 3000 + 2999) % 3000];
#endif
    cx.once([&] { out = result; });
    return ok;
}

#ifdef DUPLICATE
WARPMAIL_PROGRAM(Faulty, WARPMAIL_OPERATION(Work, work), WARPMAIL_OPERATION(Work, work))
#else
WARPMAIL_PROGRAM(Faulty, WARPMAIL_OPERATION(Work, work))
#endif

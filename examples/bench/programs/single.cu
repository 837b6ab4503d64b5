// The program of single.rs, in CUDA C++.
#include <warpmail.cuh>

using namespace warpmail;

using Words = Array<uint64_t, 6>;

struct Single : Program {};

__device__ Status echo(Thread<Single>&, const Words& input, Words& output) {
    output = input;
    return ok;
}

WARPMAIL_PROGRAM(Single, WARPMAIL_OPERATION(Only, echo))

// expect: the state, as P::State&, comes once
#include <warpmail.cuh>

struct Shop : warpmail::Program { using State = uint32_t; };
__device__ warpmail::Status take(warpmail::Thread<Shop>&, const float&, float&, uint64_t&) { return warpmail::ok; }
WARPMAIL_PROGRAM(Shop, WARPMAIL_OPERATION(Take, take))

// expect: an after function returns Status
#include <warpmail.cuh>

struct Shop : warpmail::Program { using State = uint32_t; };
__device__ warpmail::Status take(warpmail::Thread<Shop>&, const uint32_t&, uint32_t&, uint32_t&) { return warpmail::ok; }
__device__ warpmail::Status prepare(warpmail::Thread<Shop>&) { return warpmail::ok; }
WARPMAIL_PROGRAM(Shop, WARPMAIL_OPERATION(Take, take, prepare))

// The program with state in docs/handlers-cuda.md.
#include <warpmail.cuh>

using namespace warpmail;

struct Bank : Program {
    using State = uint64_t;
    static constexpr size_t scratch = 16384;
    static __device__ void init(uint64_t& balance) { balance = 1000; }
};

__device__ Status spend(Thread<Bank>&, const uint64_t& amount, uint64_t& left, uint64_t& balance) {
    if (amount > balance) return failure(7);
    left = balance -= amount;
    return ok;
}

WARPMAIL_PROGRAM(Bank, WARPMAIL_OPERATION(Spend, spend))

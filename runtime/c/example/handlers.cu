#include <warpmail.cuh>
#include "messages.hpp"
using namespace warpmail;

struct Bank : Program {};

__device__ Status owed(Thread<Bank>&, const Loan& loan, float& total) {
    total = loan.amount * expf(0.05f * loan.years);
    return ok;
}

WARPMAIL_PROGRAM(Bank, WARPMAIL_OPERATION(Owed, owed))

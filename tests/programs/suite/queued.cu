// Two of the batched handlers of queued.rs, with a smaller limit.
#include <warpmail.cuh>

using namespace warpmail;

struct Queued : Program {
    static constexpr size_t max_batch = 3;
};

__device__ Status flip(Grid<Queued>& cx, Batch<const uint8_t[3]> inputs, Batch<uint8_t[5]> out) {
    cx.for_each(inputs.size(), [&](size_t at) {
        for (int byte = 0; byte < 3; byte++) out[at][byte] = inputs[at][2 - byte];
        out[at][3] = at;
        out[at][4] = inputs.size();
    });
    return ok;
}

__device__ Status raise_all(Grid<Queued>& cx, Batch<const uint32_t[250]> inputs, Batch<uint32_t[250]> out) {
    cx.for_each(inputs.size() * 250, [&](size_t at) { out[at / 250][at % 250] = inputs[at / 250][at % 250] + inputs.size(); });
    return ok;
}

WARPMAIL_PROGRAM(Queued, WARPMAIL_OPERATION(Flip, flip), WARPMAIL_OPERATION(Raise, raise_all))

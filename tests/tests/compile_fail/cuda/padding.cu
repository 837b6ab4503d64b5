// expect: Order has padding
#include <warpmail.cuh>

struct Order { uint8_t flag; uint32_t count; };
WARPMAIL_MESSAGE(Order, flag, count);

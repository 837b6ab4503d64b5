// expect: Order has a field that cannot be sent
#include <warpmail.cuh>

struct Order { const float* prices; };
WARPMAIL_MESSAGE(Order, prices);

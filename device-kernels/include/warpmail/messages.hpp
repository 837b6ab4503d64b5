// For a header of messages that both the handlers and a C++ host include. It has WARPMAIL_MESSAGE,
// WARPMAIL_ENUM and WARPMAIL_VARIANTS, and any C++17 compiler reads it.
#pragma once

#include "enums.cuh"
#include "messages.cuh"

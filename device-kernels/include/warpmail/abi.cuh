// Written from src/abi.rs, which documents each item, by the test suite. Do not edit.
#pragma once

#include <cstdint>

extern "C" {
__device__ uint8_t* warpmail_state();
__device__ const uint8_t* warpmail_params();
__device__ uint8_t* warpmail_scratch();
__device__ uint8_t* warpmail_shard(uint32_t rank);
__device__ uint8_t* warpmail_partials();
__device__ uint8_t* warpmail_output(uint32_t len);
__device__ uint8_t* warpmail_destination();
__device__ const uint8_t* warpmail_weights();
__device__ uint32_t warpmail_weights_version();
__device__ uint32_t warpmail_cache_bytes();
__device__ uint8_t* warpmail_streams();
__device__ uint32_t warpmail_lane();
__device__ uint32_t warpmail_rank();
__device__ uint32_t warpmail_ranks();
__device__ void warpmail_sync();
__device__ uint32_t warpmail_should_stop();
__device__ void warpmail_emit(uint32_t kind, const void* data, uint32_t len);
__device__ void warpmail_emit_small(uint32_t kind, uint32_t len, uint64_t a, uint64_t b, uint64_t c, uint64_t d);
__device__ uint64_t warpmail_exchange(void* parts, uint32_t each, uint32_t flags, uint64_t failure);
__device__ uint64_t warpmail_exchange_any(void* all, uint64_t len, uint64_t each, uint64_t failure);
__device__ uint64_t warpmail_exchange_tag();
__device__ uint8_t* warpmail_exchange_target(uint64_t tag, uint32_t count, uint32_t index, uint32_t copy);
__device__ void warpmail_exchange_send(void* target, uint64_t tag, uint64_t data);
__device__ void warpmail_exchange_receive(uint64_t tag, uint32_t count, uint32_t to, uint32_t also);
__device__ uint32_t warpmail_reply(uint32_t len);
__device__ void warpmail_panic(const void* file, uint32_t len, uint32_t line);
}

namespace warpmail::detail {

constexpr uint32_t BLOCK_THREADS = 256;
constexpr uint32_t SMALL_BYTES = 8192;
constexpr uint32_t EVENT_BYTES = 240;
constexpr uint32_t PARTIAL_BYTES = 32;
constexpr uint32_t EXCHANGE_BYTES = 65536;
constexpr uint32_t MAX_BATCH = 8;
constexpr uint32_t DELIVERED = 2147483648;
constexpr uint32_t FENCE = 1;
constexpr uint32_t TO_LEADER = 2;
constexpr uint32_t EVENT_KIND = 0;
constexpr uint32_t RAW_LINE = 8;
constexpr uint32_t FAILED = 1;
constexpr uint32_t REPLY_TOO_LARGE = 2;
constexpr uint32_t SCRATCH_EXHAUSTED = 3;
constexpr uint32_t INTERRUPTED = 4;
constexpr uint32_t UNKNOWN_OPERATION = 5;
constexpr uint32_t PANICKED = 6;
constexpr uint32_t CANCELLED = 7;
constexpr uint32_t STOPPED = 8;
constexpr uint32_t EXCHANGE_TOO_LARGE = 9;
constexpr uint32_t ERROR_BYTES = 96;
constexpr uint32_t INVALID_INPUT = 32;
constexpr uint32_t INVALID_STORED = 33;
constexpr uint32_t FAILED_WITH = 64;
constexpr uint32_t NO_SUCH_STREAM = 34;
constexpr uint32_t INVALID_BUFFER = 35;
constexpr uint32_t REPLIED = 1073741824;
constexpr uint32_t GRID_COPIES = 4;
constexpr uint32_t LEASE_BEGINS = 65536;
constexpr uint32_t IN_GRID = 1;
constexpr uint32_t FIRST_LEASE = 2;
constexpr uint32_t AFTER_FAILED = 17;
constexpr uint32_t AFTER_PANICKED = 33;

struct BufferArg { uint64_t address; uint64_t width; uint64_t height; uint64_t pitch; };

}  // namespace warpmail::detail

// warpmail for C. docs/c.md is the guide. cbindgen writes this file from runtime/c/src: do not edit it.
//
// Every function that can fail returns a status, and warpmail_error_message() then says why. A function
// writes its results only if it succeeds, unless it says otherwise. Handles can be used from any
// number of threads at once, and be freed in any order. Times are in nanoseconds.

#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// In place of a time limit: none.
#define WARPMAIL_FOREVER 18446744073709551615ull

// An NVIDIA GPU.
#define WARPMAIL_BACKEND_CUDA 0

// Threads that stand in for one, which can run only the built-in program.
#define WARPMAIL_BACKEND_CPU 1

// Requests are in host memory, where the GPU reads them.
#define WARPMAIL_REQUEST_MEMORY_WRITE_BACK 0

// Requests are pushed into the GPU's memory.
#define WARPMAIL_REQUEST_MEMORY_DEVICE 1

// They are pushed on a machine that can.
#define WARPMAIL_REQUEST_MEMORY_DEVICE_IF_POSSIBLE 2

// Memory that handlers can reach. A request keeps it until the device has finished with it.
typedef struct warpmail_buffer warpmail_buffer;

// Sends requests to one operation.
typedef struct warpmail_client warpmail_client;

// A set of handlers, ready to start.
typedef struct warpmail_program warpmail_program;

// A program that is resident on a GPU, here or in a server.
typedef struct warpmail_runtime warpmail_runtime;

// An accepted request. It holds a slot until it has given its outcome.
typedef struct warpmail_ticket warpmail_ticket;

// Zero for success, and otherwise what kind of thing went wrong. Later releases may add kinds.
typedef int32_t warpmail_status;

// An operation's name and types, as the caller has them. docs/c.md has the grammar of layouts.
typedef struct warpmail_operation {
    // The struct's own size.
    size_t size;
    // Its name in the program.
    const char *name;
    // Such as "u64", "[f32;8]", "[u8]" for any length, "{amount:f32,years:f32}", or "{}" for nothing.
    const char *input;
    // The same for its reply.
    const char *output;
    // Such as "in<f32>,out2d<u16>", or null for none.
    const char *buffers;
    // The type of the handler's own error, or null not to check that.
    const char *error;
} warpmail_operation;

// The part of a buffer that a request takes. Until the request is over, nothing else may write that
// part, or read it if the handler writes it.
typedef struct warpmail_view {
    // The struct's own size.
    size_t size;
    // Where it is.
    const struct warpmail_buffer *buffer;
    // The bytes before its first element.
    size_t offset;
    // Its elements, or those of one row.
    size_t width;
    // The rows of an `in2d` or an `out2d`.
    size_t height;
    // The bytes from one of those to the next.
    size_t pitch;
} warpmail_view;

// Start from `{.size = sizeof(warpmail_settings)}`. Zero is each field's default, as on Rust's `Builder`.
typedef struct warpmail_settings {
    // The struct's own size.
    size_t size;
    // A WARPMAIL_BACKEND_ constant.
    uint32_t backend;
    // A WARPMAIL_REQUEST_MEMORY_ constant.
    uint32_t request_memory;
    // The GPU's ordinal.
    size_t device;
    // How many requests can run independently, each on an SM of its own: 1.
    size_t lanes;
    // The requests that a lane can hold, a power of two up to 1024: 256.
    size_t slots;
    // The longest request or reply, up to 1 MiB: 64 KiB.
    size_t max_message_bytes;
    // The blocks that run each grid request: what the program declares.
    size_t grid_blocks;
    // The SMs that lanes and the grid must leave free: 4.
    size_t spare_sms;
    // The most memory for mapped buffers: 1 GiB.
    size_t host_pool_bytes;
    // The most for device buffers and weights: 4 GiB.
    size_t device_pool_bytes;
    // The longest that one kernel stays on the GPU: 10 ms, though lanes hand over sooner.
    // WARPMAIL_FOREVER keeps one for good.
    uint64_t lease_ns;
    // How long a caller spins before it sleeps: 100 us. It can be WARPMAIL_FOREVER.
    uint64_t spin_ns;
    // The quiet time after which the kernel leaves the GPU: 1 s. It can be WARPMAIL_FOREVER.
    uint64_t park_after_ns;
    // How long a start or a connect may take: 30 s.
    uint64_t start_timeout_ns;
    // Under `supervised`, how long a handler may run before its process is ended: 10 s.
    uint64_t kill_after_ns;
    // Not zero to run the kernel in a child process, and so outlive faults and stuck handlers.
    uint32_t supervised;
    // Not zero to keep a second such process ready, under `supervised`.
    uint32_t standby;
    // The stack of each GPU thread: what the program needs.
    size_t stack_bytes;
    // How long a handler runs before health says that it is stuck: 1 s.
    uint64_t stuck_after_ns;
    // Not zero to start a program whose handlers spill registers.
    uint32_t allow_spills;
    // Not zero to make the grid's blocks one cluster.
    uint32_t cluster;
} warpmail_settings;

// What a runtime is doing. Later releases may add states.
typedef int32_t warpmail_health_state;

// A runtime's counters. Set `size` before asking for them.
typedef struct warpmail_counters {
    // The struct's own size.
    size_t size;
    // The requests that succeeded.
    uint64_t completed;
    // Those that did not.
    uint64_t failed;
    // Those that have no outcome yet.
    uint64_t in_flight;
    // Those that were not accepted.
    uint64_t refused;
    // How often a server's GPU process has ended, and with it all state.
    uint64_t failovers;
    // The requests that were accepted.
    uint64_t submitted;
    // The waits that reached their time limit.
    uint64_t timed_out;
} warpmail_counters;

// Leases are on the GPU.
#define WARPMAIL_HEALTH_SERVING 0

// No request has come for a while, and the next one wakes the kernel.
#define WARPMAIL_HEALTH_PARKED 1

// The kernel is kept off the GPU for a moment, and requests queue.
#define WARPMAIL_HEALTH_PAUSED 2

// Requests are waiting while other work keeps the next lease off the GPU.
#define WARPMAIL_HEALTH_STALLED 3

// A handler has run for over a second.
#define WARPMAIL_HEALTH_STUCK 4

// A shutdown or a kill has begun.
#define WARPMAIL_HEALTH_STOPPED 5

// The GPU faulted, the driver failed or the server has gone. Every call returns the cause.
#define WARPMAIL_HEALTH_FAILED 6

// A server's GPU process has ended, and requests wait for the next one.
#define WARPMAIL_HEALTH_FAILING_OVER 7

// A server's GPU processes keep failing, and requests are refused.
#define WARPMAIL_HEALTH_BACKING_OFF 8

// Success.
#define WARPMAIL_OK 0

// A pointer is null, a struct's `size` is wrong, or a text is malformed.
#define WARPMAIL_INVALID_ARGUMENT 1

// warpmail itself has a bug.
#define WARPMAIL_INTERNAL 2

// No NVIDIA driver could be loaded.
#define WARPMAIL_NO_DRIVER 3

// The driver is older than 550.
#define WARPMAIL_DRIVER_TOO_OLD 4

// There is no GPU with that ordinal.
#define WARPMAIL_NO_DEVICE 5

// This GPU, host or backend cannot do what was asked.
#define WARPMAIL_UNSUPPORTED 6

// A setting is out of range, or cannot work here.
#define WARPMAIL_INVALID_SETTING 7

// More blocks were asked for than can be resident at once.
#define WARPMAIL_TOO_MANY_LANES 8

// The program could not be compiled or initialised, or needs more than the GPU has.
#define WARPMAIL_INVALID_PROGRAM 9

// The program was built for another version of warpmail.
#define WARPMAIL_REBUILD 10

// The host and the program disagree about a type.
#define WARPMAIL_LAYOUT_MISMATCH 11

// The program has no such operation.
#define WARPMAIL_UNKNOWN_OPERATION 12

// A driver call failed.
#define WARPMAIL_DRIVER 13

// The system could not give memory or a thread.
#define WARPMAIL_OUT_OF_RESOURCES 14

// A request or a reply is over the limit, or a buffer's size overflows.
#define WARPMAIL_TOO_LARGE 15

// A buffer does not fit under its pool's limit.
#define WARPMAIL_POOL_FULL 16

// A pitch is below the width, or two shapes do not match.
#define WARPMAIL_INVALID_SHAPE 17

// A rectangle or a range reaches outside its buffer, or a model has no such stream.
#define WARPMAIL_OUT_OF_RANGE 18

// A buffer cannot be used that way: it is read-only, misaligned or one too many, or overlaps one that is written.
#define WARPMAIL_INVALID_BUFFER 19

// A buffer or a client belongs to another runtime.
#define WARPMAIL_WRONG_RUNTIME 20

// Every slot is in use.
#define WARPMAIL_FULL 21

// Every slot holds a reply that nobody collects, so waiting would never end.
#define WARPMAIL_TICKETS_EXHAUSTED 22

// No lane is free for this client, here or on its server.
#define WARPMAIL_NO_LANE 23

// The time limit passed.
#define WARPMAIL_TIMEOUT 24

// The request was cancelled: before it ran, or by its handler giving up.
#define WARPMAIL_CANCELLED 25

// The handler returned an error.
#define WARPMAIL_HANDLER 26

// The handler panicked, or ran out of stack.
#define WARPMAIL_PANICKED 27

// The runtime was shut down or killed.
#define WARPMAIL_STOPPED 28

// A handler did not return in time for a shutdown or a kill, or a server has ended it.
#define WARPMAIL_STUCK 29

// The GPU faulted.
#define WARPMAIL_FAULTED 30

// The runtime, or CUDA itself, belongs to the process from which this one was forked.
#define WARPMAIL_FORKED 31

// The ticket has already given its outcome.
#define WARPMAIL_SPENT 32

// The application reset the device, with `cudaDeviceReset` or `cuDevicePrimaryCtxReset`.
#define WARPMAIL_RESET 33

// A message holds what its type does not allow, such as a `bool` of 2 or an enum's unknown tag.
#define WARPMAIL_INVALID_MESSAGE 34

// Weights are missing, or cannot be read or stored.
#define WARPMAIL_INVALID_WEIGHTS 35

// A server's GPU process ended while it had the request, which may have run.
#define WARPMAIL_FAILOVER 36

// No server is there, it has gone, or it is backing off from a program that keeps failing.
#define WARPMAIL_UNAVAILABLE 37

// The server does not let this user, or this client, do that.
#define WARPMAIL_DENIED 38

// The client and the server speak different versions of the handshake, or one of them spoke none.
#define WARPMAIL_HANDSHAKE 39

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Zeroed, pinned host memory that handlers read and write in place. `data` gets its address.
warpmail_status warpmail_mapped_buffer(const struct warpmail_runtime *runtime,
                                       size_t bytes,
                                       void **data,
                                       struct warpmail_buffer **buffer);

// A copy of `data` in the GPU's memory.
warpmail_status warpmail_upload(const struct warpmail_runtime *runtime,
                                const void *data,
                                size_t data_bytes,
                                struct warpmail_buffer **buffer);

// Your own memory from `cudaMalloc` or `cudaMallocHost`, with no copy. Finish your streams' work on it
// before each request.
//
// A handler can outlast a timeout or a freed ticket, so keep the memory until `release(context)`. That
// comes once, when the buffer has been freed and no handler has it, or during this call if it fails. It
// can come on a thread of the runtime's, so it must not wait, or call CUDA. `release` may be null.
warpmail_status warpmail_adopt(const struct warpmail_runtime *runtime,
                               void *address,
                               size_t bytes,
                               void (*release)(void *context),
                               void *context,
                               struct warpmail_buffer **buffer);

// Frees it, once no request has it.
void warpmail_buffer_free(struct warpmail_buffer *buffer);

// A client for `operation`, whose types are checked against the program's here, once.
warpmail_status warpmail_client_new(const struct warpmail_runtime *runtime,
                                    const struct warpmail_operation *operation,
                                    struct warpmail_client **client);

// A client of the same operation with a lane to itself, whose requests run in order and on one state.
warpmail_status warpmail_take_lane(const struct warpmail_client *client, struct warpmail_client **own);

// A client for another operation, on this one's lane.
warpmail_status warpmail_sibling(const struct warpmail_client *client,
                                 const struct warpmail_operation *operation,
                                 struct warpmail_client **sibling);

// Frees it. Its tickets carry on.
void warpmail_client_free(struct warpmail_client *client);

// Sends a request, and waits for its reply. `written` gets the reply's length, and may be null if that
// is fixed. After WARPMAIL_TIMEOUT a request that was sent is cancelled, but may have run, and may yet.
warpmail_status warpmail_call(const struct warpmail_client *client,
                              const void *input,
                              size_t input_bytes,
                              void *output,
                              size_t output_bytes,
                              size_t *written,
                              uint64_t timeout_ns);

// The same for an operation that has buffers.
warpmail_status warpmail_call_with(const struct warpmail_client *client,
                                   const void *input,
                                   size_t input_bytes,
                                   const struct warpmail_view *views,
                                   size_t view_count,
                                   void *output,
                                   size_t output_bytes,
                                   size_t *written,
                                   uint64_t timeout_ns);

// Sends a request. The time limit is for a free slot, and with 0 a full lane is WARPMAIL_FULL.
warpmail_status warpmail_submit(const struct warpmail_client *client,
                                const void *input,
                                size_t input_bytes,
                                uint64_t timeout_ns,
                                struct warpmail_ticket **ticket);

// The same for an operation that has buffers.
warpmail_status warpmail_submit_with(const struct warpmail_client *client,
                                     const void *input,
                                     size_t input_bytes,
                                     const struct warpmail_view *views,
                                     size_t view_count,
                                     uint64_t timeout_ns,
                                     struct warpmail_ticket **ticket);

// Waits for the outcome, which is given once. After WARPMAIL_TIMEOUT the ticket is still good, so a
// limit of 0 polls.
warpmail_status warpmail_wait(const struct warpmail_ticket *ticket,
                              void *output,
                              size_t output_bytes,
                              size_t *written,
                              uint64_t timeout_ns);

// Asks the device not to run the request, or its handler to give up. The outcome says what it did.
warpmail_status warpmail_cancel(const struct warpmail_ticket *ticket);

// Frees it. That does not cancel the request.
void warpmail_ticket_free(struct warpmail_ticket *ticket);

// The built-in operations, such as `Mix`, which takes and gives a `u64`.
warpmail_status warpmail_program_builtin(struct warpmail_program **program);

// A program from the text of its PTX, which is copied. That code can reach all pinned memory in the process.
warpmail_status warpmail_program_from_ptx(const char *ptx, struct warpmail_program **program);

// The same program in `with_weights`, to start with those in the bytes of a safetensors file, which are copied.
warpmail_status warpmail_program_with_safetensors(const struct warpmail_program *program,
                                                  const void *file,
                                                  size_t file_bytes,
                                                  struct warpmail_program **with_weights);

// Frees it. A runtime that it has started carries on. Like each function that frees, it ignores null.
void warpmail_program_free(struct warpmail_program *program);

// Loads `program`, and returns when its kernel is serving. `settings` may be null.
warpmail_status warpmail_start(const struct warpmail_settings *settings,
                               const struct warpmail_program *program,
                               struct warpmail_runtime **runtime);

// Joins the server at `socket`. This process needs no CUDA. Of `settings`, which may be null, only `lanes`,
// `host_pool_bytes`, `spin_ns`, `park_after_ns` and `start_timeout_ns` count.
warpmail_status warpmail_connect(const struct warpmail_settings *settings,
                                 const char *socket,
                                 struct warpmail_runtime **runtime);

// Switches to another program between two requests. Clients, states and parameters carry on.
warpmail_status warpmail_replace(const struct warpmail_runtime *runtime,
                                 const struct warpmail_program *program,
                                 uint64_t timeout_ns);

// Sets the parameters, whose type is `layout`. Every later request sees them whole.
warpmail_status warpmail_set_params(const struct warpmail_runtime *runtime,
                                    const char *layout,
                                    const void *value,
                                    size_t value_bytes);

// Waits for the next event that a handler has emitted, whose type is `layout`.
warpmail_status warpmail_recv_event(const struct warpmail_runtime *runtime,
                                    const char *layout,
                                    void *event,
                                    size_t event_bytes,
                                    uint64_t timeout_ns);

// What the runtime is doing, or what is wrong with it.
warpmail_status warpmail_health(const struct warpmail_runtime *runtime, warpmail_health_state *health);

// A snapshot of the counters. Its `size` becomes that of the part which this library has written.
warpmail_status warpmail_stats(const struct warpmail_runtime *runtime, struct warpmail_counters *counters);

// Refuses new requests, lets the accepted ones finish, and stops the kernel. It returns at most half a
// second after the time limit.
warpmail_status warpmail_shutdown(const struct warpmail_runtime *runtime, uint64_t timeout_ns);

// The same, except that only the running requests finish. The others fail, and never run.
warpmail_status warpmail_kill(const struct warpmail_runtime *runtime, uint64_t timeout_ns);

// Frees it, after a shutdown of one second if it is still running.
void warpmail_runtime_free(struct warpmail_runtime *runtime);

// What went wrong in this thread's last call that failed, and what to do. It is never null, and lasts
// until the thread's next failure. So do the other answers about that error.
const char *warpmail_error_message(void);

// Whether that request may have started. If not, it never will, and is safe to send again.
bool warpmail_error_may_have_run(void);

// The code that the handler failed with, or else 0.
uint32_t warpmail_error_handler_code(void);

// The bytes that came with the error, or null, and their count in `bytes` unless that is null. They are
// the handler's own error after WARPMAIL_HANDLER, and a reply that did not fit its room after
// WARPMAIL_TOO_LARGE. They may not be aligned.
const void *warpmail_error_data(size_t *bytes);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

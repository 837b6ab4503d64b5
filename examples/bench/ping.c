// The caller's side of the row `c`. `warpmail-bench c` loads it as a shared library, and times `ping`.
#include <warpmail.h>

static warpmail_runtime* runtime;
static warpmail_client* client;

// Each gives null, or what went wrong.
static const char* outcome(warpmail_status status) { return status ? warpmail_error_message() : NULL; }

const char* ping_start(bool on_gpu, size_t device) {
    warpmail_settings settings = {.size = sizeof settings, .device = device};
    warpmail_operation operation = {.size = sizeof operation, .name = "Ping", .input = "[u64;6]", .output = "[u64;6]"};
    warpmail_program* program = NULL;
    settings.backend = on_gpu ? WARPMAIL_BACKEND_CUDA : WARPMAIL_BACKEND_CPU;
    bool failed = warpmail_program_builtin(&program) || warpmail_start(&settings, program, &runtime) ||
                  warpmail_client_new(runtime, &operation, &client);
    warpmail_program_free(program);
    return outcome(failed);
}

const char* ping(const uint64_t request[6], uint64_t reply[6]) {
    return outcome(warpmail_call(client, request, 48, reply, 48, NULL, WARPMAIL_FOREVER));
}

void ping_stop(void) {
    warpmail_client_free(client);
    warpmail_runtime_free(runtime);
    client = NULL;
    runtime = NULL;
}

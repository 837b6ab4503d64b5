// A C program of this release. It uses all of warpmail.h on the CPU backend, and must keep building and passing.
//
//   header-c SOCKET     where no server listens
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <warpmail.h>

#define IS(name, value) _Static_assert(WARPMAIL_##name == value, #name)
IS(FOREVER, 18446744073709551615ull);
IS(BACKEND_CUDA, 0); IS(BACKEND_CPU, 1);
IS(REQUEST_MEMORY_WRITE_BACK, 0); IS(REQUEST_MEMORY_DEVICE, 1); IS(REQUEST_MEMORY_DEVICE_IF_POSSIBLE, 2);
IS(HEALTH_SERVING, 0); IS(HEALTH_PARKED, 1); IS(HEALTH_PAUSED, 2); IS(HEALTH_STALLED, 3); IS(HEALTH_STUCK, 4);
IS(HEALTH_STOPPED, 5); IS(HEALTH_FAILED, 6); IS(HEALTH_FAILING_OVER, 7); IS(HEALTH_BACKING_OFF, 8);
IS(OK, 0); IS(INVALID_ARGUMENT, 1); IS(INTERNAL, 2); IS(NO_DRIVER, 3); IS(DRIVER_TOO_OLD, 4); IS(NO_DEVICE, 5);
IS(UNSUPPORTED, 6); IS(INVALID_SETTING, 7); IS(TOO_MANY_LANES, 8); IS(INVALID_PROGRAM, 9); IS(REBUILD, 10);
IS(LAYOUT_MISMATCH, 11); IS(UNKNOWN_OPERATION, 12); IS(DRIVER, 13); IS(OUT_OF_RESOURCES, 14); IS(TOO_LARGE, 15);
IS(POOL_FULL, 16); IS(INVALID_SHAPE, 17); IS(OUT_OF_RANGE, 18); IS(INVALID_BUFFER, 19); IS(WRONG_RUNTIME, 20);
IS(FULL, 21); IS(TICKETS_EXHAUSTED, 22); IS(NO_LANE, 23); IS(TIMEOUT, 24); IS(CANCELLED, 25); IS(HANDLER, 26);
IS(PANICKED, 27); IS(STOPPED, 28); IS(STUCK, 29); IS(FAULTED, 30); IS(FORKED, 31); IS(SPENT, 32); IS(RESET, 33);
IS(INVALID_MESSAGE, 34); IS(INVALID_WEIGHTS, 35); IS(FAILOVER, 36); IS(UNAVAILABLE, 37); IS(DENIED, 38);
IS(HANDSHAKE, 39);
_Static_assert(_Generic((warpmail_status)0, int32_t: 1) && _Generic((warpmail_health_state)0, int32_t: 1), "int32_t");

// Later releases may add fields, so no struct's size is fixed.
#define AT(name, field, type, offset)                            \
    _Static_assert(offsetof(warpmail_##name, field) == offset && \
                   _Generic(((warpmail_##name*)0)->field, type: 1, default: 0), #name "." #field)
AT(operation, size, size_t, 0); AT(operation, name, const char*, 8); AT(operation, input, const char*, 16);
AT(operation, output, const char*, 24); AT(operation, buffers, const char*, 32); AT(operation, error, const char*, 40);
AT(view, size, size_t, 0); AT(view, buffer, const warpmail_buffer*, 8); AT(view, offset, size_t, 16);
AT(view, width, size_t, 24); AT(view, height, size_t, 32); AT(view, pitch, size_t, 40);
AT(settings, size, size_t, 0); AT(settings, backend, uint32_t, 8); AT(settings, request_memory, uint32_t, 12);
AT(settings, device, size_t, 16); AT(settings, lanes, size_t, 24); AT(settings, slots, size_t, 32);
AT(settings, max_message_bytes, size_t, 40); AT(settings, grid_blocks, size_t, 48); AT(settings, spare_sms, size_t, 56);
AT(settings, host_pool_bytes, size_t, 64); AT(settings, device_pool_bytes, size_t, 72);
AT(settings, lease_ns, uint64_t, 80); AT(settings, spin_ns, uint64_t, 88); AT(settings, park_after_ns, uint64_t, 96);
AT(settings, start_timeout_ns, uint64_t, 104); AT(settings, kill_after_ns, uint64_t, 112);
AT(settings, supervised, uint32_t, 120); AT(settings, standby, uint32_t, 124);
AT(counters, size, size_t, 0); AT(counters, completed, uint64_t, 8); AT(counters, failed, uint64_t, 16);
AT(counters, in_flight, uint64_t, 24); AT(counters, refused, uint64_t, 32); AT(counters, failovers, uint64_t, 40);
AT(counters, submitted, uint64_t, 48); AT(counters, timed_out, uint64_t, 56);
AT(settings, stack_bytes, size_t, 128); AT(settings, stuck_after_ns, uint64_t, 136);
AT(settings, allow_spills, uint32_t, 144); AT(settings, cluster, uint32_t, 148);

#define CHECK(condition) check(condition, __LINE__, #condition, 0)
#define GIVES(status, call) do { warpmail_status got = call; check(got == WARPMAIL_##status, __LINE__, #call, got); } while (0)
#define OK(call) GIVES(OK, call)
#define OPERATION(called, type) (&(warpmail_operation){.size = sizeof(warpmail_operation), .name = called, .input = type, .output = type})

static const uint64_t second = 1000000000, patience = 30 * 1000000000ull;
static int failures;

static void check(bool holds, int line, const char* what, warpmail_status status) {
    if (holds) return;
    fprintf(stderr, "header.c:%d: %s: status %d, last error: %s\n", line, what, status, warpmail_error_message());
    failures++;
}

static void count(void* counter) { ++*(int*)counter; }

static void calls(const warpmail_runtime* runtime) {
    warpmail_client *any = NULL, *add = NULL, *echo = NULL, *none = NULL;
    GIVES(UNKNOWN_OPERATION, warpmail_client_new(runtime, OPERATION("Absent", "u64"), &none));
    GIVES(LAYOUT_MISMATCH, warpmail_client_new(runtime, OPERATION("Mix", "{amount:f32,years:f32}"), &none));
    GIVES(INVALID_ARGUMENT, warpmail_client_new(runtime, OPERATION("Mix", "[u64"), &none));
    warpmail_operation buffered = *OPERATION("Mix", "u64");
    buffered.buffers = "in<f32>,out2d<u16>";
    buffered.error = NULL;
    GIVES(LAYOUT_MISMATCH, warpmail_client_new(runtime, &buffered, &none));
    CHECK(!none && *warpmail_error_message() && !warpmail_error_may_have_run() && warpmail_error_handler_code() == 0);

    OK(warpmail_client_new(runtime, OPERATION("Accumulate", "u64"), &any));
    OK(warpmail_take_lane(any, &add));
    OK(warpmail_sibling(add, OPERATION("Echo", "[u8]"), &echo));
    uint64_t seven = 7, total = 0;
    size_t bytes = 0;
    OK(warpmail_call(add, &seven, 8, &total, 8, NULL, WARPMAIL_FOREVER));
    CHECK(total == 7);
    OK(warpmail_call_with(add, &seven, 8, NULL, 0, &total, 8, &bytes, patience));
    CHECK(total == 14 && bytes == 8);
    GIVES(NO_LANE, warpmail_call(any, &seven, 8, &total, 8, NULL, patience));

    char text[2000] = "";
    OK(warpmail_call(echo, "hello", 5, text, sizeof text, &bytes, patience));
    CHECK(bytes == 5 && !strcmp(text, "hello"));
    GIVES(TOO_LARGE, warpmail_call(echo, "hello", 5, text, 2, &bytes, patience));
    const void* whole = warpmail_error_data(&bytes);
    CHECK(warpmail_error_may_have_run() && whole && bytes == 5 && !memcmp(whole, "hello", 5));
    GIVES(TOO_LARGE, warpmail_call(echo, text, sizeof text, text, sizeof text, &bytes, patience));
    CHECK(!warpmail_error_may_have_run() && !warpmail_error_data(NULL));

    warpmail_ticket *first = NULL, *next = NULL, *third = NULL;
    OK(warpmail_submit(add, &seven, 8, patience, &first));
    OK(warpmail_submit_with(add, &seven, 8, NULL, 0, patience, &next));
    GIVES(FULL, warpmail_submit(add, &seven, 8, 0, &third));
    OK(warpmail_cancel(next));
    OK(warpmail_wait(first, &total, 8, NULL, patience));
    CHECK(total == 21);
    GIVES(SPENT, warpmail_wait(first, &total, 8, NULL, 0));
    const warpmail_status outcome = warpmail_wait(next, &total, 8, &bytes, patience);
    CHECK(outcome == WARPMAIL_CANCELLED || (outcome == WARPMAIL_OK && total == 28));

    warpmail_counters counters = {.size = sizeof counters};
    OK(warpmail_stats(runtime, &counters));
    CHECK(counters.completed >= 4 && counters.failed <= 2 && counters.in_flight == 0 && counters.refused >= 1 && counters.failovers == 0);
    warpmail_client_free(any);
    warpmail_client_free(add);
    warpmail_client_free(echo);
    warpmail_ticket_free(first);
    warpmail_ticket_free(next);
}

// No built-in operation takes a buffer, and a supervised runtime has only mapped ones.
static void buffers(const warpmail_runtime* runtime, bool supervised) {
    warpmail_buffer *mapped = NULL, *uploaded = NULL, *none = NULL;
    void* data = NULL;
    OK(warpmail_mapped_buffer(runtime, 64, &data, &mapped));
    CHECK(data && ((char*)data)[63] == 0);
    GIVES(POOL_FULL, warpmail_mapped_buffer(runtime, 1 << 28, &data, &none));
    uint64_t word = 7;
    CHECK(warpmail_upload(runtime, &word, 8, &uploaded) == (supervised ? WARPMAIL_UNSUPPORTED : WARPMAIL_OK));
    int released = 0;
    GIVES(INVALID_ARGUMENT, warpmail_adopt(NULL, &word, 8, count, &released, &none));
    CHECK(released == 1 && !none);

    warpmail_client* mix = NULL;
    OK(warpmail_client_new(runtime, OPERATION("Mix", "u64"), &mix));
    const warpmail_view view = {.size = sizeof view, .buffer = mapped, .offset = 0, .width = 4, .height = 2, .pitch = 32};
    GIVES(INVALID_BUFFER, warpmail_call_with(mix, &word, 8, &view, 1, &word, 8, NULL, patience));
    warpmail_client_free(mix);
    warpmail_buffer_free(mapped);
    warpmail_buffer_free(uploaded);
}

int main(int count, char** arguments) {
    if (count != 2) return 2;
    warpmail_settings settings = {
        .size = sizeof settings, .backend = WARPMAIL_BACKEND_CPU, .request_memory = WARPMAIL_REQUEST_MEMORY_WRITE_BACK,
        .device = 0, .lanes = 1, .slots = 2, .max_message_bytes = 1024, .grid_blocks = 0, .spare_sms = 1,
        .host_pool_bytes = 1 << 26, .device_pool_bytes = 1 << 26, .lease_ns = second / 100, .spin_ns = 1000,
        .park_after_ns = WARPMAIL_FOREVER, .start_timeout_ns = patience, .kill_after_ns = patience};
    warpmail_program *program = NULL, *other = NULL;
    warpmail_runtime* runtime = NULL;
    OK(warpmail_program_builtin(&program));
    // A file with no tensors. The built-in program takes no weights.
    OK(warpmail_program_with_safetensors(program, "\x08\0\0\0\0\0\0\0{}      ", 16, &other));
    GIVES(LAYOUT_MISMATCH, warpmail_start(&settings, other, &runtime));
    warpmail_program_free(other);
    other = NULL;
    CHECK(warpmail_program_from_ptx("none", &other) || warpmail_start(&settings, other, &runtime) == WARPMAIL_UNSUPPORTED);
    warpmail_program_free(other);
    GIVES(INVALID_ARGUMENT, warpmail_start(&(warpmail_settings){.size = 0}, program, &runtime));
    GIVES(UNAVAILABLE, warpmail_connect(NULL, arguments[1], &runtime));

    for (uint32_t supervised = 0; supervised < 2; supervised++) {
        settings.supervised = settings.standby = supervised;
        OK(warpmail_start(&settings, program, &runtime));
        calls(runtime);
        buffers(runtime, supervised);
        uint64_t word = 0;
        GIVES(LAYOUT_MISMATCH, warpmail_set_params(runtime, "u64", &word, 8));
        GIVES(LAYOUT_MISMATCH, warpmail_recv_event(runtime, "u64", &word, 8, 0));
        OK(warpmail_replace(runtime, program, patience));
        warpmail_health_state health = -1;
        OK(warpmail_health(runtime, &health));
        CHECK(health >= WARPMAIL_HEALTH_SERVING && health <= WARPMAIL_HEALTH_STALLED);
        OK(supervised ? warpmail_kill(runtime, patience) : warpmail_shutdown(runtime, patience));
        OK(warpmail_health(runtime, &health));
        CHECK(health == WARPMAIL_HEALTH_STOPPED);
        warpmail_runtime_free(runtime);
        runtime = NULL;
    }
    warpmail_program_free(program);
    warpmail_program_free(NULL);
    return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}

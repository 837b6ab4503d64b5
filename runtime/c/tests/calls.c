// The C library: every function, and the mistakes that it must refuse.
#include <pthread.h>

#include "check.h"

#define OK(call) CHECK((call) == WARPMAIL_OK)
#define FAILS(call, status, words) CHECK((call) == (status) && strstr(warpmail_error_message(), words))
#define SECOND 1000000000ull

typedef struct {
    float x;
    int32_t y;
} Point;

static warpmail_client* client_of(warpmail_runtime* runtime, const char* name, const char* in, const char* out,
                                  const char* buffers) {
    warpmail_operation operation = {sizeof operation, name, in, out, buffers, NULL};
    warpmail_client* client;
    OK(warpmail_client_new(runtime, &operation, &client));
    return client;
}

static warpmail_runtime* start_builtin(warpmail_settings settings) {
    warpmail_program* program;
    warpmail_runtime* runtime;
    settings.size = sizeof settings;
    settings.backend = on_gpu() ? WARPMAIL_BACKEND_CUDA : WARPMAIL_BACKEND_CPU;
    OK(warpmail_program_builtin(&program));
    OK(warpmail_start(&settings, program, &runtime));
    OK(warpmail_replace(runtime, program, 60 * SECOND));
    warpmail_program_free(program);
    return runtime;
}

static void nulls_and_other_handles_are_refused(warpmail_runtime* runtime) {
    const warpmail_status invalid = WARPMAIL_INVALID_ARGUMENT;
    warpmail_client *client = client_of(runtime, "Check", "i32", "u32", NULL), *other;
    warpmail_operation operation = {sizeof operation, "Check", "i32", NULL, NULL, NULL};
    warpmail_settings settings = {0};
    warpmail_runtime* started;
    warpmail_program* program;
    int32_t number = 1;
    FAILS(warpmail_program_builtin(NULL), invalid, "`program` is null");
    FAILS(warpmail_program_from_ptx(NULL, &program), invalid, "`ptx` is null");
    FAILS(warpmail_program_from_ptx("\xff", &program), invalid, "not UTF-8");
    FAILS(warpmail_start(NULL, NULL, &started), invalid, "`program` is null");
    FAILS(warpmail_connect(&settings, "a", &started), invalid, "`size` of 0");
    settings = (warpmail_settings){.size = sizeof settings, .backend = 9};
    FAILS(warpmail_connect(&settings, "a", &started), invalid, "`backend` is 9");
    struct {
        warpmail_settings known;
        uint64_t later;
    } newer = {{.size = sizeof newer}, 1};
    FAILS(warpmail_connect(&newer.known, "a", &started), invalid, "this library lacks");
    newer.later = 0;
    FAILS(warpmail_connect(&newer.known, "no such socket", &started), WARPMAIL_UNAVAILABLE, "no server answers");
    FAILS(warpmail_client_new(runtime, &operation, &other), invalid, "`operation.output` is null");
    FAILS(warpmail_client_new(runtime, NULL, &other), invalid, "`operation` is null");
    FAILS(warpmail_call(NULL, &number, 4, &number, 4, NULL, 0), invalid, "`client` is null");
    FAILS(warpmail_call((warpmail_client*)runtime, &number, 4, &number, 4, NULL, 0), invalid, "no warpmail_client");
    FAILS(warpmail_call(client, NULL, 4, &number, 4, NULL, 0), invalid, "`input` is null");
    FAILS(warpmail_call(client, &number, 4, NULL, 4, NULL, 0), invalid, "`output` is null");
    FAILS(warpmail_call(client, &number, SIZE_MAX, &number, 4, NULL, 0), invalid, "cannot have");
    FAILS(warpmail_call(client, &number, 2, &number, 4, NULL, 0), WARPMAIL_LAYOUT_MISMATCH, "takes 4 bytes, and 2");
    FAILS(warpmail_call(client, &number, 4, &number, 2, NULL, 0), WARPMAIL_LAYOUT_MISMATCH, "`output_bytes` is 2");
    FAILS(warpmail_submit(client, &number, 4, 0, NULL), invalid, "`ticket` is null");
    FAILS(warpmail_wait(NULL, NULL, 0, NULL, 0), invalid, "`ticket` is null");
    FAILS(warpmail_health(runtime, NULL), invalid, "`health` is null");
    FAILS(warpmail_kill(NULL, 0), invalid, "`runtime` is null");
    warpmail_counters counters = {.size = sizeof counters};
    OK(warpmail_stats(runtime, &counters));
    CHECK(counters.completed + counters.failed + counters.in_flight == 0);
    warpmail_ticket_free(NULL);
    warpmail_buffer_free((warpmail_buffer*)client);
    OK(warpmail_call(client, &number, 4, &number, 4, NULL, WARPMAIL_FOREVER));
    warpmail_client_free(client);
}

static void layouts_are_checked(warpmail_runtime* runtime) {
    const char* mistakes[][4] = {
        {"[{x:f32,y:u32}]", NULL, NULL, "`Mirror.input[].y` is u32 on the host and i32 on the device"},
        {"[{y:i32,x:f32}]", NULL, NULL, "The program has \"[{x@0:f32,y@4:i32,}8]\""},
        {"[{x:f32,y:i32}]", "in<f32>", NULL, "`Mirror.buffers` has 1 types"},
        {"[{x:f32,y:i32}]", NULL, "u8", "`Mirror.error` is u8"},
    };
    warpmail_client* client;
    for (int at = 0; at < 4; at++) {
        const char** row = mistakes[at];
        warpmail_operation operation = {sizeof operation, "Mirror", row[0], "[{x@0:f32,y@4:i32,}8]", row[1], row[2]};
        FAILS(warpmail_client_new(runtime, &operation, &client), WARPMAIL_LAYOUT_MISMATCH, row[3]);
    }
    warpmail_operation operation = {sizeof operation, "Mirror", "float", "u8", NULL, NULL};
    FAILS(warpmail_client_new(runtime, &operation, &client), WARPMAIL_INVALID_ARGUMENT, "\"float\", which is no layout");
    operation.name = "Mirage";
    FAILS(warpmail_client_new(runtime, &operation, &client), WARPMAIL_UNKNOWN_OPERATION, "Mirror");
}

static void replies_and_errors_arrive_whole(warpmail_runtime* runtime) {
    warpmail_client* mirror = client_of(runtime, "Mirror", "[{ x: f32, y: i32 }]", "[{x:f32,y:i32}]", "");
    Point points[2] = {{1, 2}, {3, 4}}, out[3];
    size_t written = 0;
    OK(warpmail_call(mirror, points, sizeof points, out, sizeof out, &written, SECOND));
    CHECK(written == sizeof points && out[1].x == -3 && out[1].y == 4);
    FAILS(warpmail_call(mirror, points, sizeof points, out, 8, &written, SECOND), WARPMAIL_TOO_LARGE, "16 bytes");
    CHECK(warpmail_error_may_have_run() && memcmp(warpmail_error_data(&written), out, 16) == 0 && written == 16);
    FAILS(warpmail_call(mirror, points, 12, out, 24, &written, SECOND), WARPMAIL_LAYOUT_MISMATCH, "a multiple of 8");
    FAILS(warpmail_call(mirror, points, 16, out, 24, NULL, SECOND), WARPMAIL_INVALID_ARGUMENT, "`written` is null");
    warpmail_client* check = client_of(runtime, "Check", "i32", "u32", NULL);
    int32_t number = -1;
    FAILS(warpmail_call(check, &number, 4, out, 4, NULL, SECOND), WARPMAIL_HANDLER, "code 7");
    CHECK(warpmail_error_handler_code() == 7 && !warpmail_error_data(NULL));
    number = -3;
    FAILS(warpmail_call(check, &number, 4, out, 4, NULL, 9 * SECOND), WARPMAIL_PANICKED, "bindings.rs");

    warpmail_client* shift = client_of(runtime, "Shift", "i32", "i32", NULL);
    FAILS(warpmail_set_params(runtime, "u64", points, 8), WARPMAIL_LAYOUT_MISMATCH, "`params`");
    OK(warpmail_set_params(runtime, "{x:f32,y:i32}", points, 8));
    OK(warpmail_call(shift, &number, 4, &number, 4, NULL, 9 * SECOND));
    OK(warpmail_recv_event(runtime, "{x:f32,y:i32}", out, 8, 9 * SECOND));
    CHECK(number == -1 && out[0].y == -1);
    warpmail_client_free(mirror), warpmail_client_free(check), warpmail_client_free(shift);
}

static void count_release(void* count) { ++*(int*)count; }

static void a_request_keeps_its_buffers(warpmail_runtime* runtime) {
    warpmail_client* scale = client_of(runtime, "Scale", "[f32;2]", "{}", "in<f32>, out<f32>");
    warpmail_buffer *from, *to, *other;
    warpmail_ticket* ticket;
    float *inputs, *outputs, *noise, order[2] = {3, 50000};
    OK(warpmail_mapped_buffer(runtime, 400, (void**)&inputs, &from));
    OK(warpmail_mapped_buffer(runtime, 400, (void**)&outputs, &to));
    inputs[99] = 2;
    warpmail_view views[2] = {{sizeof *views, from, 0, 100, 0, 0}, {sizeof *views, to, 4, 100, 0, 0}};
    FAILS(warpmail_submit_with(scale, order, 8, views, 2, 0, &ticket), WARPMAIL_OUT_OF_RANGE, "`Scale.buffer1`");
    views[1].width = SIZE_MAX;
    FAILS(warpmail_submit_with(scale, order, 8, views, 2, 0, &ticket), WARPMAIL_OUT_OF_RANGE, "reach outside");
    FAILS(warpmail_submit(scale, order, 8, 0, &ticket), WARPMAIL_INVALID_BUFFER, "takes 2 buffers");
    FAILS(warpmail_submit_with(scale, order, 8, NULL, 2, 0, &ticket), WARPMAIL_INVALID_ARGUMENT, "`views` is null");
    views[1] = (warpmail_view){sizeof *views, to, 0, 100, 0, 0};
    OK(warpmail_submit_with(scale, order, 8, views, 2, 0, &ticket));
    warpmail_buffer_free(from), warpmail_client_free(scale);
    OK(warpmail_mapped_buffer(runtime, 400, (void**)&noise, &other));
    noise[99] = 9;
    OK(warpmail_wait(ticket, NULL, 0, NULL, WARPMAIL_FOREVER));
    CHECK(outputs[99] == 6);
    FAILS(warpmail_wait(ticket, NULL, 0, NULL, 0), WARPMAIL_SPENT, "taken already");
    warpmail_ticket_free(ticket), warpmail_buffer_free(other);
    int releases = 0;
    if (on_gpu()) {
        OK(warpmail_adopt(runtime, outputs, 400, count_release, &releases, &other));
        CHECK(releases == 0);
        warpmail_buffer_free(other);
        CHECK(releases == 1);
        FAILS(warpmail_adopt(runtime, order, 8, NULL, NULL, &other), WARPMAIL_INVALID_BUFFER, "neither device memory nor pinned");
        FAILS(warpmail_adopt(runtime, outputs, 1ull << 40, NULL, NULL, &other), WARPMAIL_OUT_OF_RANGE, "ends after");
    } else {
        FAILS(warpmail_adopt(runtime, outputs, 400, count_release, &releases, &other), WARPMAIL_UNSUPPORTED, "other CUDA libraries");
        CHECK(releases == 1);
        FAILS(warpmail_upload(runtime, order, 8, &other), WARPMAIL_UNSUPPORTED, "client has no device buffers");
    }
    warpmail_buffer_free(to);
}

static void* cancel_soon(void* ticket) {
    usleep(20000);
    OK(warpmail_cancel(ticket));
    return NULL;
}

static void waits_end_by_time_and_by_cancelling(warpmail_runtime* runtime) {
    warpmail_client* wait = client_of(runtime, "Wait", "{}", "{}", NULL);
    warpmail_ticket* ticket;
    pthread_t thread;
    FAILS(warpmail_call(wait, NULL, 0, NULL, 0, NULL, SECOND / 100), WARPMAIL_TIMEOUT, "");
    OK(warpmail_submit(wait, NULL, 0, 0, &ticket));
    FAILS(warpmail_wait(ticket, NULL, 0, NULL, 0), WARPMAIL_TIMEOUT, "");
    CHECK(pthread_create(&thread, NULL, cancel_soon, ticket) == 0);
    FAILS(warpmail_wait(ticket, NULL, 0, NULL, 9 * SECOND), WARPMAIL_CANCELLED, "cancelled");
    pthread_join(thread, NULL);
    warpmail_ticket_free(ticket), warpmail_client_free(wait);
}

static void a_kill_fails_what_has_not_run(void) {
    warpmail_runtime* runtime = start_builtin((warpmail_settings){.slots = 2, .lanes = 2});
    warpmail_client *shared = client_of(runtime, "Spin", "u32", "{}", NULL), *spin, *add;
    warpmail_operation operation = {sizeof operation, "Accumulate", "u64", "u64", NULL, "{}"};
    warpmail_ticket *running, *queued, *refused;
    warpmail_health_state health;
    uint64_t number = 200000;
    OK(warpmail_take_lane(shared, &spin));
    OK(warpmail_sibling(spin, &operation, &add));
    OK(warpmail_submit(spin, &number, 4, 0, &running));
    OK(warpmail_submit(add, &number, 8, 0, &queued));
    FAILS(warpmail_submit(add, &number, 8, 0, &refused), WARPMAIL_FULL, "every slot");
    OK(warpmail_kill(runtime, 9 * SECOND));
    OK(warpmail_health(runtime, &health));
    warpmail_runtime_free(runtime);
    FAILS(warpmail_wait(queued, &number, 8, NULL, WARPMAIL_FOREVER), WARPMAIL_STOPPED, "");
    CHECK(!warpmail_error_may_have_run() && health == WARPMAIL_HEALTH_STOPPED);
    warpmail_ticket_free(running), warpmail_ticket_free(queued);
    warpmail_client_free(shared), warpmail_client_free(spin), warpmail_client_free(add);
}

static void a_supervised_runtime_outlives_a_stuck_handler(void) {
    warpmail_runtime* runtime = start_builtin((warpmail_settings){.supervised = 1, .kill_after_ns = SECOND / 4});
    warpmail_client* spin = client_of(runtime, "Spin", "u32", "{}", NULL);
    uint32_t micros = 20000000;
    FAILS(warpmail_call(spin, &micros, 4, NULL, 0, NULL, WARPMAIL_FOREVER), WARPMAIL_STUCK, "`Spin`");
    micros = 1;
    OK(warpmail_call(spin, &micros, 4, NULL, 0, NULL, WARPMAIL_FOREVER));
    warpmail_client_free(spin), warpmail_runtime_free(runtime);
}

int main(int count, char** arguments) {
    warpmail_program* program = NULL;
    warpmail_runtime* runtime;
    alarm(100);
    CHECK(count == 2 && !*warpmail_error_message());
    if (on_gpu()) OK(warpmail_program_from_ptx(read_file(arguments[1]), &program));
    OK(program ? warpmail_start(NULL, program, &runtime) : warpmail_connect(NULL, arguments[1], &runtime));
    nulls_and_other_handles_are_refused(runtime);
    layouts_are_checked(runtime);
    replies_and_errors_arrive_whole(runtime);
    a_request_keeps_its_buffers(runtime);
    waits_end_by_time_and_by_cancelling(runtime);
    OK(warpmail_shutdown(runtime, 9 * SECOND));
    warpmail_runtime_free(runtime), warpmail_program_free(program);
    a_kill_fails_what_has_not_run();
    a_supervised_runtime_outlives_a_stuck_handler();
    puts("the C tests have passed");
}

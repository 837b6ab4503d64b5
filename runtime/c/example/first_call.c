#include <stdio.h>
#include <warpmail.h>

int main(void) {
    warpmail_settings settings = {.size = sizeof settings, .backend = WARPMAIL_BACKEND_CPU};
    warpmail_operation add = {.size = sizeof add, .name = "Accumulate", .input = "u64", .output = "u64"};
    warpmail_program* program = NULL;
    warpmail_runtime* runtime = NULL;
    warpmail_client* client = NULL;
    uint64_t amount = 7, total = 0;

    int failed = warpmail_program_builtin(&program) || warpmail_start(&settings, program, &runtime) ||
                 warpmail_client_new(runtime, &add, &client) ||
                 warpmail_call(client, &amount, sizeof amount, &total, sizeof total, NULL, WARPMAIL_FOREVER);
    if (failed) fprintf(stderr, "error: %s\n", warpmail_error_message());
    else printf("the total is %d\n", (int)total);

    warpmail_client_free(client);
    warpmail_runtime_free(runtime);
    warpmail_program_free(program);
    return failed;
}

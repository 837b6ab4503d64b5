// What the C and the C++ tests share. Their argument is a server's socket, or on a GPU a file of PTX, for
// tests/programs/bindings.rs.
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <warpmail.h>

#define CHECK(condition)                                                                                 \
    do {                                                                                                 \
        if (!(condition)) {                                                                              \
            fprintf(stderr, "%s:%d: %s\n%s\n", __FILE__, __LINE__, #condition, warpmail_error_message()); \
            exit(1);                                                                                     \
        }                                                                                                \
    } while (0)

static inline bool on_gpu(void) {
    const char* backend = getenv("WARPMAIL_TEST_BACKEND");
    return backend && strcmp(backend, "cuda") == 0;
}

static inline char* read_file(const char* path) {
    char* text = NULL;
    size_t room = 0;
    FILE* file = fopen(path, "r");
    CHECK(file && getdelim(&text, &room, 0, file) > 0);
    fclose(file);
    return text;
}

// A handler's result, and bounds-checked views of its arguments.
#pragma once

#include <cstddef>
#include <type_traits>

#include "abi.cuh"
#include "targets.cuh"

#define WARPMAIL_INLINE __device__ __forceinline__

namespace warpmail {
namespace detail {

__host__ __device__ constexpr uint64_t outcome(uint32_t status, size_t value) {
    return uint64_t{status} << 32 | (value > UINT32_MAX ? UINT32_MAX : value);
}

}  // namespace detail

// What a handler returns: `ok`, `interrupted`, `failure(code)`, or what a context's method returned.
struct [[nodiscard]] Status {
    uint64_t outcome;

    WARPMAIL_INLINE bool is_ok() const { return outcome == 0; }
};

constexpr Status ok{0};
// For a handler that gives up because `should_stop` said so.
constexpr Status interrupted{detail::outcome(detail::INTERRUPTED, 0)};
// A failure with a code of your own, which the caller reads with `Error::handler_code`.
WARPMAIL_INLINE Status failure(uint32_t code) { return {detail::outcome(detail::FAILED, code)}; }

// What the handler of an operation `-> Output | E` returns: a Status, or an E for the caller.
template <class E>
struct [[nodiscard]] FailureOr {
    Status status;
    E error;

    WARPMAIL_INLINE FailureOr(Status status) : status(status) {}
    WARPMAIL_INLINE FailureOr(const E& error) : status{detail::outcome(detail::FAILED_WITH, 0)}, error(error) {}
};

// Returns from the handler if `call`, which gives a Status, failed.
#define WARPMAIL_TRY(...)                                           \
    do {                                                            \
        const ::warpmail::Status warpmail_status = (__VA_ARGS__);   \
        if (!warpmail_status.is_ok()) return warpmail_status;       \
    } while (false)

namespace detail {

// An index that knows where in the user's source it stands, since `operator[]` has one argument.
struct Index {
    size_t value;
    const char* file;
    uint32_t line;

    WARPMAIL_INLINE Index(size_t value, const char* file = __builtin_FILE(), uint32_t line = __builtin_LINE())
        : value(value), file(file), line(line) {}
};

[[noreturn]] inline __device__ __noinline__ void panic(const char* file, uint32_t line) {
    uint32_t len = 0;
    while (file[len]) len++;
    warpmail_panic(file, len, line);
    asm volatile("exit;");
    __builtin_unreachable();
}

}  // namespace detail

// Unless `condition` holds, fails the request as a Rust panic does, with this file and line.
// Use it in place of `assert` and `__trap`, which take CUDA away from the whole process.
WARPMAIL_INLINE void require(bool condition, const char* file = __builtin_FILE(), uint32_t line = __builtin_LINE()) {
    if (__builtin_expect(!condition, false)) detail::panic(file, line);
}

// A run of elements. `[]` is checked with `require`; `data()` is the way around that.
template <class T>
class Span {
public:
    Span() = default;
    WARPMAIL_INLINE Span(T* first, size_t count) : first(first), count(count) {}
    template <class U, class = std::enable_if_t<std::is_same_v<const U, T>>>
    WARPMAIL_INLINE Span(Span<U> writable) : Span(writable.data(), writable.size()) {}

    WARPMAIL_INLINE size_t size() const { return count; }
    WARPMAIL_INLINE T* data() const { return first; }
    WARPMAIL_INLINE T* begin() const { return first; }
    WARPMAIL_INLINE T* end() const { return first + count; }
    WARPMAIL_INLINE T& operator[](detail::Index index) const {
        require(index.value < count, index.file, index.line);
        return first[index.value];
    }

private:
    T* first = nullptr;
    size_t count = 0;
};

// A pitched 2D buffer.
template <class T>
class Rows {
public:
    WARPMAIL_INLINE explicit Rows(detail::BufferArg shape) : shape(shape) {}

    WARPMAIL_INLINE size_t width() const { return shape.width; }
    WARPMAIL_INLINE size_t height() const { return shape.height; }
    WARPMAIL_INLINE Span<T> row(detail::Index y) const {
        require(y.value < shape.height, y.file, y.line);
        return {reinterpret_cast<T*>(shape.address + y.value * shape.pitch), shape.width};
    }

private:
    detail::BufferArg shape;
};

// The buffer arguments, as the host's `program!` names them.
template <class T> using In = Span<const T>;
template <class T> using Out = Span<T>;
template <class T> using In2d = Rows<const T>;
template <class T> using Out2d = Rows<T>;

// The reply of an operation whose output is a slice. It is empty until the context's `reply` or
// `reply_with` gives it a length.
template <class T>
struct Reply : Span<T> {
    // The request's count of reply bytes.
    uint32_t* written;
};

}  // namespace warpmail

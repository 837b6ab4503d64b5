// warpmail for C++17: handles that free themselves, typed calls, and errors as exceptions. docs/c.md is
// the guide, and warpmail.h documents each function.
//
// A message is a number, a `warpmail::Array`, `warpmail::Nothing`, or a type with a WARPMAIL_MESSAGE,
// WARPMAIL_ENUM or WARPMAIL_VARIANTS. A `std::vector` of one stands for any length.
#pragma once

#include <chrono>
#include <cstring>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include <warpmail.h>
#include <warpmail/messages.hpp>

// The handlers' side has some of these names too, and one .cu file may include both.
namespace warpmail::host {

using Timeout = std::chrono::nanoseconds;
constexpr Timeout forever = Timeout::max();

class Error : public std::runtime_error {
public:
    warpmail_status status;
    // If not, the request never will run, and is safe to send again.
    bool may_have_run = warpmail_error_may_have_run();
    uint32_t handler_code = warpmail_error_handler_code();

    explicit Error(warpmail_status status) : runtime_error(warpmail_error_message()), status(status) {
        size_t bytes = 0;
        const char* first = static_cast<const char*>(warpmail_error_data(&bytes));
        data.assign(first, first + bytes);
    }

    // The handler's own error, if it has failed with one of that size. `Runtime::client` can check its type.
    template <class E>
    std::optional<E> handler_error() const {
        if (status != WARPMAIL_HANDLER || data.size() != sizeof(E)) return std::nullopt;
        E error;
        std::memcpy(&error, data.data(), sizeof(E));
        return error;
    }

private:
    std::vector<char> data;
};

namespace detail {

inline void check(warpmail_status status) {
    if (status != WARPMAIL_OK) throw Error(status);
}

inline uint64_t nanoseconds(Timeout timeout) {
    return timeout == forever ? WARPMAIL_FOREVER : static_cast<uint64_t>(timeout.count() < 0 ? 0 : timeout.count());
}

inline void check_part(bool fits, size_t width) {
    if (!fits) throw std::out_of_range("that reaches outside a view of " + std::to_string(width) + " elements: take fewer");
}

// An overflow gives a size that the library refuses.
template <class T>
size_t bytes_of(size_t count) {
    return count > SIZE_MAX / sizeof(T) ? SIZE_MAX : count * sizeof(T);
}

// Owns the handle that `make` gives after those arguments.
template <class Handle, class Make, class... Argument>
std::shared_ptr<Handle> own(void (*free)(Handle*), Make make, Argument... arguments) {
    Handle* handle = nullptr;
    check(make(arguments..., &handle));
    return {handle, free};
}

template <class T>
struct Payload {
    static constexpr size_t size = warpmail::detail::size_of<T>;

    static std::string layout() {
        alignas(16) char start[16];
        warpmail::detail::Text counted{start, 0, 0};
        warpmail::detail::describe<T>(counted);
        std::vector<char> room(counted.len + sizeof(T));
        warpmail::detail::Text text{room.data(), counted.len, 0};
        warpmail::detail::describe<T>(text);
        return {room.data(), text.len};
    }
    static const void* data(const T& value) { return &value; }
    static size_t bytes(const T&) { return size; }

    // `ask` takes room for a reply, and the place for its length.
    template <class Ask>
    static T reply(Ask ask) {
        T value;
        check(ask(&value, size, nullptr));
        return value;
    }
};

template <class T>
struct Payload<std::vector<T>> {
    static std::string layout() { return "[" + Payload<T>::layout() + "]"; }
    static const void* data(const std::vector<T>& values) { return values.data(); }
    static size_t bytes(const std::vector<T>& values) { return values.size() * sizeof(T); }

    template <class Ask>
    static std::vector<T> reply(Ask ask) {
        std::vector<T> values(1024 / sizeof(T));
        size_t written = 0;
        const warpmail_status status = ask(values.data(), bytes(values), &written);
        const void* longer = status == WARPMAIL_TOO_LARGE ? warpmail_error_data(&written) : nullptr;
        if (!longer) check(status);
        values.resize(written / sizeof(T));
        if (longer) std::memcpy(values.data(), longer, written);
        return values;
    }
};

}  // namespace detail

// A message's layout, as C spells it.
template <class T>
std::string layout_of() {
    return detail::Payload<T>::layout();
}

// The part of a buffer that a request takes.
template <class T>
struct View {
    std::shared_ptr<warpmail_buffer> buffer;
    // In elements. A one-dimensional buffer has only the first two.
    size_t offset, width, height, pitch;

    // These take part of a one-dimensional view, or throw `std::out_of_range`.
    View slice(size_t start, size_t count) const {
        detail::check_part(start <= width && count <= width - start, width);
        return {buffer, offset + start, count, 1, count};
    }
    View rows(size_t row_width, size_t row_count, size_t row_pitch) const {
        const bool one_fits = row_width <= width;
        detail::check_part(!row_count || (one_fits && (!row_pitch || row_count - 1 <= (width - row_width) / row_pitch)), width);
        return {buffer, offset, row_width, row_count, row_pitch};
    }
    warpmail_view raw() const {
        return {sizeof(warpmail_view), buffer.get(), offset * sizeof(T), width, height, pitch * sizeof(T)};
    }
};

// Pinned host memory that handlers read and write in place. Its copies are the same memory.
template <class T>
struct MappedBuffer : View<T> {
    T* elements;

    T* begin() const { return elements; }
    T* end() const { return elements + size(); }
    size_t size() const { return this->width; }
    T& operator[](size_t index) const { return elements[index]; }
};

// An operation's buffers, as its handler declares them.
#define WARPMAIL_DETAIL_BUFFER(Name, kind)                                                     \
    template <class T>                                                                         \
    struct Name {                                                                              \
        using Element = T;                                                                     \
        static std::string layout() { return kind "<" + detail::Payload<T>::layout() + ">,"; } \
    }
WARPMAIL_DETAIL_BUFFER(In, "in");
WARPMAIL_DETAIL_BUFFER(Out, "out");
WARPMAIL_DETAIL_BUFFER(In2d, "in2d");
WARPMAIL_DETAIL_BUFFER(Out2d, "out2d");
#undef WARPMAIL_DETAIL_BUFFER

// An accepted request. Dropping it does not cancel that.
template <class Output>
class Ticket {
public:
    explicit Ticket(std::shared_ptr<warpmail_ticket> ticket) : ticket(std::move(ticket)) {}

    // After WARPMAIL_TIMEOUT the ticket is still good.
    Output wait(Timeout timeout = forever) const {
        return detail::Payload<Output>::reply([&](void* output, size_t bytes, size_t* written) {
            return warpmail_wait(ticket.get(), output, bytes, written, detail::nanoseconds(timeout));
        });
    }
    void cancel() const { detail::check(warpmail_cancel(ticket.get())); }

private:
    std::shared_ptr<warpmail_ticket> ticket;
};

// Sends requests to one operation. It is cheap to copy, and threads can share it.
template <class Input, class Output, class... Buffer>
class Client {
public:
    // `open` takes the operation and the place for a client.
    template <class Open>
    Client(const std::string& name, const std::string& error, Open open) {
        const std::string input = detail::Payload<Input>::layout(), output = detail::Payload<Output>::layout();
        const std::string buffers = (std::string() + ... + Buffer::layout());
        const warpmail_operation operation{sizeof(operation), name.c_str(), input.c_str(), output.c_str(), buffers.c_str(),
                                           error.empty() ? nullptr : error.c_str()};
        client = detail::own(warpmail_client_free, open, &operation);
    }

    Output call(const Input& input, const View<typename Buffer::Element>&... buffers, Timeout timeout = forever) const {
        const warpmail_view views[] = {buffers.raw()..., {}};
        return detail::Payload<Output>::reply([&](void* output, size_t bytes, size_t* written) {
            return warpmail_call_with(client.get(), Sent::data(input), Sent::bytes(input), views, sizeof...(Buffer), output,
                                      bytes, written, detail::nanoseconds(timeout));
        });
    }

    // The time limit is for a free slot.
    Ticket<Output> submit(const Input& input, const View<typename Buffer::Element>&... buffers, Timeout timeout = forever) const {
        const warpmail_view views[] = {buffers.raw()..., {}};
        return Ticket<Output>(detail::own(warpmail_ticket_free, warpmail_submit_with, client.get(), Sent::data(input),
                                          Sent::bytes(input), views, sizeof...(Buffer), detail::nanoseconds(timeout)));
    }

    Client take_lane() const {
        Client own = *this;
        own.client = detail::own(warpmail_client_free, warpmail_take_lane, client.get());
        return own;
    }

    template <class... Types>
    Client<Types...> sibling(const std::string& name, const std::string& error = "") const {
        return {name, error, [&](auto... rest) { return warpmail_sibling(client.get(), rest...); }};
    }

private:
    using Sent = detail::Payload<Input>;
    std::shared_ptr<warpmail_client> client;
};

class Program {
public:
    static Program builtin() { return {detail::own(warpmail_program_free, warpmail_program_builtin)}; }
    static Program from_ptx(const char* ptx) { return {detail::own(warpmail_program_free, warpmail_program_from_ptx, ptx)}; }
    Program with_safetensors(const void* file, size_t bytes) const {
        return {detail::own(warpmail_program_free, warpmail_program_with_safetensors, raw(), file, bytes)};
    }
    const warpmail_program* raw() const { return program.get(); }

private:
    Program(std::shared_ptr<warpmail_program> program) : program(std::move(program)) {}
    std::shared_ptr<warpmail_program> program;
};

// The defaults.
struct Settings : warpmail_settings {
    Settings() : warpmail_settings{} { size = sizeof(warpmail_settings); }
};

// Its copies are the same runtime, and the last one shuts that down.
class Runtime {
public:
    static Runtime start(const Program& program, const Settings& settings = {}) {
        return {detail::own(warpmail_runtime_free, warpmail_start, &settings, program.raw())};
    }
    static Runtime connect(const std::string& socket, const Settings& settings = {}) {
        return {detail::own(warpmail_runtime_free, warpmail_connect, &settings, socket.c_str())};
    }

    // The types are the input, the output and each buffer. They are checked against the program's, and so
    // is the handler's own error, if `error` is its `layout_of`.
    template <class... Types>
    Client<Types...> client(const std::string& name, const std::string& error = "") const {
        return {name, error, [&](auto... rest) { return warpmail_client_new(raw(), rest...); }};
    }

    template <class T>
    MappedBuffer<T> mapped_buffer(size_t count) const {
        void* data = nullptr;
        auto buffer = detail::own(warpmail_buffer_free, warpmail_mapped_buffer, raw(), detail::bytes_of<T>(count), &data);
        return {{std::move(buffer), 0, count, 1, count}, static_cast<T*>(data)};
    }
    template <class T>
    View<T> upload(const T* elements, size_t count) const {
        return {detail::own(warpmail_buffer_free, warpmail_upload, raw(), elements, detail::bytes_of<T>(count)), 0, count, 1, count};
    }
    template <class T>
    View<T> adopt(T* elements, size_t count, void (*release)(void*) = nullptr, void* context = nullptr) const {
        const size_t bytes = detail::bytes_of<T>(count);
        return {detail::own(warpmail_buffer_free, warpmail_adopt, raw(), elements, bytes, release, context), 0, count, 1, count};
    }

    template <class T>
    void set_params(const T& value) const {
        detail::check(warpmail_set_params(raw(), detail::Payload<T>::layout().c_str(), &value, detail::Payload<T>::size));
    }
    template <class T>
    T recv_event(Timeout timeout = forever) const {
        return detail::Payload<T>::reply([&](void* event, size_t bytes, size_t*) {
            return warpmail_recv_event(raw(), detail::Payload<T>::layout().c_str(), event, bytes, detail::nanoseconds(timeout));
        });
    }

    warpmail_health_state health() const {
        warpmail_health_state state;
        detail::check(warpmail_health(raw(), &state));
        return state;
    }
    warpmail_counters stats() const {
        warpmail_counters counters{};
        counters.size = sizeof(counters);
        detail::check(warpmail_stats(raw(), &counters));
        return counters;
    }

    void replace(const Program& program, Timeout timeout) const {
        detail::check(warpmail_replace(raw(), program.raw(), detail::nanoseconds(timeout)));
    }
    void shutdown(Timeout timeout) const { detail::check(warpmail_shutdown(raw(), detail::nanoseconds(timeout))); }
    void kill(Timeout timeout) const { detail::check(warpmail_kill(raw(), detail::nanoseconds(timeout))); }
    const warpmail_runtime* raw() const { return runtime.get(); }

private:
    Runtime(std::shared_ptr<warpmail_runtime> runtime) : runtime(std::move(runtime)) {}
    std::shared_ptr<warpmail_runtime> runtime;
};

}  // namespace warpmail::host

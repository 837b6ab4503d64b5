// A C++ program of this release. It uses all of warpmail.hpp on the CPU backend, and must keep building and passing.
//
//   header-cpp SOCKET     where no server listens
#include <cstdio>
#include <numeric>
#include <warpmail.hpp>
using namespace warpmail::host;
using namespace std::chrono_literals;
using warpmail::Array;
using warpmail::Nothing;
using Bytes = std::vector<uint8_t>;

struct Loan {
    float amount;
    float years;
};
WARPMAIL_MESSAGE(Loan, amount, years);

enum class Kind : uint8_t { Market, Limit };
WARPMAIL_ENUM(Kind, Kind::Market, Kind::Limit);

struct Order {
    Kind kind;
    union {
        Nothing market;
        float limit;
    };
};
WARPMAIL_VARIANTS(Order, kind, market, limit);

static_assert(std::is_same_v<Timeout, std::chrono::nanoseconds> && forever == Timeout::max());
static_assert(std::is_base_of_v<std::runtime_error, Error> && std::is_base_of_v<warpmail_settings, Settings>);
static_assert(std::is_same_v<In<float>::Element, float>);

#define CHECK(...) check(__VA_ARGS__, __LINE__, #__VA_ARGS__)
#define THROWS(status, ...) throws(WARPMAIL_##status, __LINE__, [&] { __VA_ARGS__; })

constexpr Timeout patience = 30s;
static int failures;

static void check(bool holds, int line, const std::string& what) {
    if (holds) return;
    std::fprintf(stderr, "header.cpp:%d: %s\n", line, what.c_str());
    failures++;
}

template <class Action>
static void throws(warpmail_status status, int line, Action action) try {
    action();
    check(false, line, "nothing was thrown");
} catch (const Error& error) {
    check(error.status == status, line, "status " + std::to_string(error.status) + ": " + error.what());
}

static void layouts() {
    CHECK(layout_of<Array<float, 8>>() == "[f32;8]" && layout_of<Bytes>() == "[u8]" && layout_of<Nothing>() == "{}0");
    CHECK(layout_of<Loan>() == "{amount@0:f32,years@4:f32,}8");
    CHECK(layout_of<Kind>() == "(u8@1:Market=0:{}0,Limit=1:{}0,)1");
    CHECK(layout_of<Order>() == "(u8@4:Market=0:{}0,Limit=1:f32,)8");
    CHECK(layout_of<warpmail::RustOption<float>>() == "(u8@4:None=0:{}0,Some=1:f32,)8");
    CHECK(layout_of<warpmail::RustResult<float, bool>>() == "(u8@4:Ok=0:f32,Err=1:bool,)8");
    CHECK(layout_of<warpmail::RustChar>() == "char");
}

static void calls(const Runtime& runtime) {
    CHECK(runtime.client<Array<uint64_t, 6>, Array<uint64_t, 6>>("Ping").call({{1, 2, 3, 4, 5, 6}})[5] == 6);
    THROWS(LAYOUT_MISMATCH, runtime.client<Loan, Order>("Mix", layout_of<Kind>()));

    const Client<uint64_t, uint64_t> add = runtime.client<uint64_t, uint64_t>("Accumulate").take_lane();
    const Ticket<uint64_t> first = add.submit(2), second = add.submit(3, patience);
    const uint64_t later = second.wait(), earlier = first.wait(patience);
    CHECK(later == earlier + 3 && add.call(4, patience) == later + 4);
    THROWS(SPENT, first.wait(0s));

    const auto echo = add.sibling<Bytes, Bytes>("Echo", "");
    for (const Bytes& bytes : {Bytes{}, Bytes{1, 2, 3}, Bytes(5000, 7)}) {
        CHECK(echo.call(bytes) == bytes && echo.submit(bytes).wait() == bytes);
    }
    const Ticket<Nothing> spinning = add.sibling<uint32_t, Nothing>("Spin").submit(1000);
    spinning.cancel();
    try {
        spinning.wait(forever);
    } catch (const Error& error) {
        CHECK(error.status == WARPMAIL_CANCELLED);
    }
    try {
        echo.call(Bytes(1 << 21));
        CHECK(false);
    } catch (const Error& error) {
        CHECK(error.status == WARPMAIL_TOO_LARGE && !error.may_have_run && error.handler_code == 0);
        CHECK(!error.handler_error<Loan>().has_value());
    }
}

static void buffers(const Runtime& runtime, bool supervised) {
    const MappedBuffer<float> mapped = runtime.mapped_buffer<float>(16);
    std::iota(mapped.begin(), mapped.end(), 0.f);
    CHECK(mapped.size() == 16 && mapped[15] == 15 && mapped.elements == mapped.begin());
    const View<float> rows = mapped.slice(4, 12).rows(2, 3, 4);
    CHECK(rows.buffer == mapped.buffer && rows.offset == 4 && rows.width == 2 && rows.height == 3 && rows.pitch == 4);
    const warpmail_view raw = rows.raw();
    CHECK(raw.buffer == mapped.buffer.get() && raw.offset == 16 && raw.width == 2 && raw.height == 3 && raw.pitch == 16);

    if (supervised) {
        THROWS(UNSUPPORTED, runtime.upload(mapped.begin(), 16));
        int released = 0;
        THROWS(UNSUPPORTED, runtime.adopt(mapped.begin(), 16));
        THROWS(UNSUPPORTED, runtime.adopt(mapped.begin(), 16, [](void* count) { ++*static_cast<int*>(count); }, &released));
        CHECK(released == 1);
    } else {
        CHECK(runtime.upload(mapped.begin(), 16).width == 16);
    }

    // No built-in operation takes a buffer, so these calls are only compiled.
    THROWS(LAYOUT_MISMATCH, {
        auto client = runtime.client<uint64_t, uint64_t, In<float>, Out<float>, In2d<float>, Out2d<float>>("Mix");
        client.call(7, mapped, mapped, rows, rows);
        client.submit(7, mapped, mapped, rows, rows, patience).wait();
    });
}

int main(int count, char** arguments) try {
    if (count != 2) return 2;
    layouts();
    [[maybe_unused]] const auto with_defaults = [](const Program& program) { return Runtime::start(program); };
    const Program program = Program::builtin();
    Settings settings;
    CHECK(program.raw() && settings.size == sizeof(warpmail_settings) && settings.lanes == 0);
    settings.backend = WARPMAIL_BACKEND_CPU;
    try {
        Runtime::start(Program::from_ptx("none"), settings);
        CHECK(false);
    } catch (const Error& error) {
        CHECK(error.status != WARPMAIL_OK && error.status != WARPMAIL_INTERNAL);
    }
    // A file with no tensors. The built-in program takes no weights.
    THROWS(LAYOUT_MISMATCH, Runtime::start(program.with_safetensors("\x08\0\0\0\0\0\0\0{}      ", 16), settings));
    THROWS(UNAVAILABLE, Runtime::connect(arguments[1]));
    THROWS(UNAVAILABLE, Runtime::connect(arguments[1], Settings{}));
    CHECK(Error(warpmail_health(nullptr, nullptr)).status == WARPMAIL_INVALID_ARGUMENT);

    for (const bool supervised : {false, true}) {
        settings.supervised = supervised;
        const Runtime runtime = Runtime::start(program, settings);
        calls(runtime);
        buffers(runtime, supervised);
        THROWS(LAYOUT_MISMATCH, runtime.set_params(Loan{100, 2}));
        THROWS(LAYOUT_MISMATCH, runtime.recv_event<Loan>(0s));
        THROWS(LAYOUT_MISMATCH, runtime.recv_event<Order>());
        runtime.replace(program, patience);
        CHECK(runtime.raw() && runtime.stats().completed >= 10);

        const auto mix = runtime.client<uint64_t, uint64_t>("Mix");
        supervised ? runtime.shutdown(patience) : runtime.kill(patience);
        CHECK(runtime.health() == WARPMAIL_HEALTH_STOPPED);
        THROWS(STOPPED, mix.call(7));
    }
    return failures != 0;
} catch (const Error& error) {
    std::fprintf(stderr, "header.cpp: status %d: %s\n", error.status, error.what());
    return 1;
}

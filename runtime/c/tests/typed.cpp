// The C++ header, with messages that the host's compiler describes.
#include <warpmail.hpp>

#include "check.h"

using namespace std::chrono_literals;
using namespace warpmail::host;
using warpmail::Array, warpmail::Nothing, warpmail::RustOption;

struct Point {
    float x;
    int32_t y;
};
WARPMAIL_MESSAGE(Point, x, y);

enum class Side : uint8_t { Buy, Sell };
WARPMAIL_ENUM(Side, Side::Buy, Side::Sell);

struct Stop {
    bool trailing;
    double trigger;
};
WARPMAIL_MESSAGE(Stop, trailing, trigger);

struct Kind {
    enum Tag : uint8_t { Market, Limit, Stop } tag;
    union {
        Nothing market;
        float limit;
        ::Stop stop;
    };
};
WARPMAIL_ENUM(Kind::Tag, Kind::Market, Kind::Limit, Kind::Stop);
WARPMAIL_VARIANTS(Kind, tag, market, limit, stop);

struct Order {
    uint64_t id;
    Side side;
    Kind kind;
    RustOption<int16_t> cap;
    uint8_t corners[2][3];
};
WARPMAIL_MESSAGE(Order, id, side, kind, cap, corners);

template <class Work>
Error error_of(Work work) {
    try {
        work();
    } catch (const Error& error) {
        return error;
    }
    CHECK(!"it fails");
}

int main(int count, char** arguments) {
    alarm(100);
    CHECK(count == 2);
    const Runtime runtime = on_gpu() ? Runtime::start(Program::from_ptx(read_file(arguments[1]))) : Runtime::connect(arguments[1]);

    const auto same = runtime.client<Order, Order>("SameOrder");
    Order order{7, Side::Sell, {Kind::Stop, {}}, {true, -2}, {{1, 2, 3}, {4, 5, 6}}};
    order.kind.stop = {true, 0.25};
    const Order reply = same.submit(order).wait(9s);
    CHECK(reply.id == 7 && reply.kind.stop.trigger == 0.25 && reply.cap.value == -2 && reply.corners[1][2] == 6);
    order.side = static_cast<Side>(2);
    CHECK(strstr(error_of([&] { same.call(order); }).what(), "`SameOrder.input.side` has tag 2"));
    CHECK(error_of([&] { runtime.client<Point, Order>("SameOrder"); }).status == WARPMAIL_LAYOUT_MISMATCH);

    const auto mirror = runtime.client<std::vector<Point>, std::vector<Point>>("Mirror");
    for (size_t length : {0, 3, 5000}) {
        const std::vector<Point> points = mirror.call(std::vector<Point>(length, {1, 2}));
        CHECK(points.size() == length && (length == 0 || points.back().x == -1));
    }

    const Error failed = error_of([&] { runtime.client<int32_t, uint32_t>("Check", layout_of<Kind>()).call(-2); });
    CHECK(error_of([&] { runtime.client<int32_t, uint32_t>("Check", layout_of<Point>()); }).status == WARPMAIL_LAYOUT_MISMATCH);
    CHECK(failed.may_have_run && failed.handler_error<Kind>()->limit == 1.5f && !failed.handler_error<char>());
    CHECK(error_of([&] { runtime.client<Nothing, Nothing>("Wait").call({}, 5ms); }).status == WARPMAIL_TIMEOUT);

    const auto scale = runtime.client<Array<float, 2>, Nothing, In<float>, Out<float>>("Scale");
    const MappedBuffer<float> values = runtime.mapped_buffer<float>(4);
    try {
        values.slice(0, 2).slice(1, 2);
        CHECK(!"it throws");
    } catch (const std::out_of_range&) {
    }
    values[1] = 5;
    scale.call({2, 0}, values.slice(0, 2), values.slice(2, 2));
    CHECK(values[3] == 10);
    if (on_gpu()) scale.call({2, 0}, runtime.upload(values.begin(), 4), values, 9s);
    CHECK(values[3] == (on_gpu() ? 20 : 10));
    const auto image = runtime.mapped_buffer<uint16_t>(6);
    runtime.client<Nothing, Nothing, Out2d<uint16_t>>("NumberRows").call({}, image.rows(2, 2, 3));
    CHECK(std::vector<uint16_t>(image.begin(), image.end()) == std::vector<uint16_t>({1, 1, 0, 2, 2, 0}));

    runtime.set_params(Point{0, 4});
    CHECK((same.take_lane().sibling<int32_t, int32_t>("Shift").call(1) == 5));
    CHECK(runtime.recv_event<Point>(9s).y == 5 && runtime.stats().failed > 0);
    runtime.shutdown(9s);
    CHECK(runtime.health() == WARPMAIL_HEALTH_STOPPED);
    puts("the C++ tests have passed");
}

import re
import tracemalloc

import numpy as np
import pytest
import warpmail

ORDER = {"id": 2**64 - 1, "side": "Sell", "kind": "Market", "cap": None, "corners": [[1, 2, 3], [4, 5, 6]]}
POINT = np.dtype([("x", "f4"), ("y", "i4")])


def test_layouts_become_dtypes(runtime, builtin):
    assert builtin.operations == ["Ping", "Echo", "ShortEcho", "Mix", "Accumulate", "Spin"]
    assert builtin.client("Ping").input_dtype == np.dtype((np.uint64, 6))
    assert runtime.client("Mirror").output_dtype == POINT
    assert runtime.client("Scale").buffer_dtypes == [np.float32, np.float32]
    assert runtime.client("SameOrder").input_dtype["kind"].names == ("tag", "Limit", "Stop")
    with pytest.raises(warpmail.UnknownOperationError, match="no operation `Pong`.*Ping"):
        builtin.client("Pong")


@pytest.mark.parametrize("kind", ["Market", {"Limit": 1.5}, {"Stop": {"trailing": True, "trigger": 0.1}}])
@pytest.mark.parametrize("cap", [None, -7])
def test_dicts_go_in_and_come_out(runtime, kind, cap):
    order = ORDER | {"kind": kind, "cap": cap}
    reply = runtime.client("SameOrder").call(order)
    assert reply | {"corners": reply["corners"].tolist()} == order


def test_records_and_rare_scalars(runtime):
    same = runtime.client("SameOrder")
    record = same.call(ORDER, out=np.zeros((), same.output_dtype))
    assert same.call(record)["side"] == same.call(record[()])["side"] == "Sell"
    rare = (-(2**127), 0.5, -2.0, "\N{SNOWMAN}", -128)
    assert runtime.client("SameRare").call(rare) == rare
    floats = runtime.client("SameFloat")
    assert [floats.call(value) for value in (0.25, 3, np.float32(4), np.array(5, "f4"))] == [0.25, 3, 4, 5]


def test_arrays_of_any_length_and_any_strides(runtime, builtin):
    points = np.array([(1, 2), (3, 4), (5, 6)], POINT)
    mirror = runtime.client("Mirror")
    assert mirror.call(points[::-2]).tolist() == [(-5, 6), (-1, 2)]
    assert mirror.call([{"x": 1.0, "y": 2}]).tolist() == [(-1, 2)]
    assert mirror.call([]).shape == (0,)
    corners = np.arange(6, dtype="u1").reshape(3, 2).T
    assert (runtime.client("SameOrder").call(ORDER | {"corners": corners})["corners"] == corners).all()
    data = bytes(range(256)) * 256
    assert bytes(builtin.client("Echo").call(data)) == data


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"id": 1.0}, "`SameOrder.input.id` is u64, and the value's type is float"),
        ({"id": True}, "type is bool"),
        ({"id": np.int64(1)}, "`SameOrder.input.id` is u64, and the value's dtype is int64"),
        ({"id": -1}, "`SameOrder.input.id` is u64, which cannot hold -1"),
        ({"cap": 40000}, "`SameOrder.input.cap.Some` is i16, which cannot hold 40000: give -32768 to 32767"),
        ({"side": "Hold"}, "has no variant 'Hold': give one of Buy, Sell"),
        ({"kind": "Limit"}, "`SameOrder.input.kind.Limit` is f32"),
        ({"kind": {"Limit": 1e39}}, "cannot hold 1e+39"),
        ({"kind": {"Limit": 2**24 + 1}}, "cannot hold 16777217"),
        ({"kind": {"Limit": np.float64(1)}}, "dtype is float64"),
        ({"kind": {"Stop": {"trailing": 1, "trigger": 0.0}}}, "`SameOrder.input.kind.Stop.trailing` is bool"),
        ({"kind": {"Stop": {"trigger": 0.0}}}, "trailing` is bool, and the dict has no such key"),
        ({"corners": [[1, 2, 3], [4, 5]]}, "`SameOrder.input.corners[1]` is [u8; 3], and the list has 2 items"),
        ({"corners": np.zeros((3, 2), "u1")}, "corners` is [[u8; 3]; 2], and the array's shape is [3, 2]"),
        ({"corners": np.zeros((2, 3), "i1")}, "dtype is int8"),
        ({"price": 1}, "has no field 'price'"),
    ],
)
def test_a_mistake_names_its_field(runtime, change, words):
    before = runtime.stats().completed
    with pytest.raises(ValueError, match=re.escape(words)) as raised:
        runtime.client("SameOrder").call(ORDER | change)
    assert not raised.value.may_have_run and runtime.stats().completed == before


def test_arrays_are_never_cast(runtime, builtin):
    for dtype, words in [
        ([("x", "f8"), ("y", "i4")], "`Mirror.input.x` is f32, and the value's dtype is float64"),
        ([("y", "i4"), ("x", "f4")], "`Mirror.input.x` is f32, and is at offset 0"),
        ([("x", "f4"), ("z", "i4")], "`Mirror.input.y` is i32, and the array has no such field"),
        ([("x", ">f4"), ("y", "i4")], "dtype is >f4"),
    ]:
        with pytest.raises(warpmail.LayoutMismatchError, match=re.escape(words)):
            runtime.client("Mirror").call(np.zeros(2, dtype))
    with pytest.raises(TypeError, match="`Ping.input`.*int64"):
        builtin.client("Ping").call(np.arange(6))
    with pytest.raises(warpmail.LayoutMismatchError, match="has a mask"):
        builtin.client("Ping").call(np.ma.zeros(6, "u8"))
    with pytest.raises(warpmail.TooLargeError, match="65537 bytes"):
        builtin.client("Echo").call(bytes(65537))
    record = np.zeros((), runtime.client("SameOrder").input_dtype)
    record["side"] = 2
    with pytest.raises(warpmail.InvalidMessageError, match="`SameOrder.input.side` has tag 2"):
        runtime.client("SameOrder").call(record)


def test_out_takes_the_reply_and_nothing_is_allocated(builtin):
    ping, words, out = builtin.client("Ping"), np.arange(6, dtype="u8"), np.zeros(6, "u8")
    assert ping.call(words, out=out) is out and (out == words).all()
    call = ping.call
    tracemalloc.start()
    call(words, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak == 0
    frozen = np.zeros(6, "u8")
    frozen.flags.writeable = False
    for wrong in (np.zeros(12, "u8")[::2], np.zeros(5, "u8"), np.zeros(6, "i8"), frozen, [0] * 6):
        with pytest.raises(warpmail.LayoutMismatchError, match="`Ping.output`"):
            ping.call(words, out=wrong)
    assert builtin.stats().completed == 2


def test_a_reply_that_does_not_fit_out_is_not_lost(builtin):
    echo, out = builtin.client("Echo"), np.zeros(4, "u1")
    assert bytes(echo.call(b"abc", out=out)) == b"abc" and bytes(out) == b"abc\0"
    with pytest.raises(warpmail.TooLargeError) as raised:
        echo.call(b"hello", out=out)
    assert raised.value.may_have_run and bytes(raised.value.reply) == b"hello"


def test_a_handlers_failures(runtime):
    check = runtime.client("Check")
    with pytest.raises(warpmail.HandlerError) as coded:
        check.call(-1)
    with pytest.raises(warpmail.HandlerError, match=r"`Check` failed with Limit\(1.5\)") as typed:
        check.call(-2)
    with pytest.raises(warpmail.PanickedError, match="bindings.rs"):
        check.call(-3)
    assert (coded.value.handler_code, typed.value.handler_error) == (7, {"Limit": 1.5})
    assert coded.value.may_have_run and check.call(4) == 4


def test_parameters_and_events(runtime):
    runtime.set_params({"x": 0.0, "y": 10})
    assert runtime.client("Shift").call(5) == 15
    assert runtime.recv_event(10) == {"x": 0.5, "y": 15}
    with pytest.raises(TimeoutError):
        runtime.recv_event(0.01)
    with pytest.raises(warpmail.LayoutMismatchError, match="`params.y`"):
        runtime.set_params({"x": 0.0, "y": 0.5})

import asyncio
import gc
import os
import time

import numpy as np
import pytest
import torch
import warpmail

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"


def test_mapped_arrays_and_their_parts_are_used_in_place(runtime):
    scale, values = runtime.client("Scale"), runtime.mapped_buffer((2, 1000), np.float32)
    values[0] = np.arange(1000)
    scale.call([2.0, 0], values[0], values[1])
    assert (values[1] == 2 * np.arange(1000)).all()
    scale.submit([3.0, 0], torch.from_numpy(values[0, 5:]), values[1, :2]).wait()
    assert values[1, :3].tolist() == [15, 18, 4]
    scale.call([1.0, 0], values[0], np.empty(0, np.float32))
    image = runtime.mapped_buffer((4, 5), np.uint16)
    runtime.client("NumberRows").call(None, image[1:3, 2:])
    assert image.tolist() == [[0] * 5, [0, 0, 1, 1, 1], [0, 0, 2, 2, 2], [0] * 5]
    total = runtime.client("Total")
    points = runtime.mapped_buffer(3, total.buffer_dtypes[0])
    points["y"] = [1, 2, 3]
    assert asyncio.run(total.call_async(None, points)) == 6


def test_mistakes_name_the_buffer(runtime, builtin):
    scale, values = runtime.client("Scale"), runtime.mapped_buffer(100, np.float32)
    frozen = values[50:]
    frozen.flags.writeable = False
    for buffers, words in [
        ((values[:50],), "takes 2 buffers"),
        ((values[:50], np.zeros(50, "f4")), "`Scale.buffer1` is out<f32>, and the GPU cannot reach"),
        ((values[:50], torch.zeros(50)), "cannot reach"),
        ((values[:50], builtin.mapped_buffer(50, "f4")), "cannot reach"),
        ((values[:50].view("i4"), values[50:]), "`Scale.buffer0` is in<f32>, and the value's dtype is int32"),
        ((torch.from_numpy(values[:50].view("i4")), values[50:]), "dtype is int32"),
        ((values[:50:2], values[50:60]), "make it contiguous"),
        ((values[49::-1], values[50:]), "make it contiguous"),
        ((values[:50].reshape(5, 10).T, values[50:]), "make it contiguous"),
        ((values[:50], frozen), "read-only"),
        ((values[:51], values[50:]), "overlap"),
        ((values.view("u1")[1:5].view("f4"), values[50:]), "multiple of 4"),
        (([1.0], values), "type is list"),
    ]:
        with pytest.raises(ValueError, match=words):
            scale.call([1.0, 0], *buffers)
    with pytest.raises(warpmail.LayoutMismatchError, match="two lengths"):
        runtime.client("NumberRows").call(None, runtime.mapped_buffer(4, "u2"))
    for shape, dtype in [(1, object), (-1, "u1"), (2**70, "u1")]:
        with pytest.raises(warpmail.Error):
            runtime.mapped_buffer(shape, dtype)


def test_a_mapped_array_outlives_its_runtime(builtin):
    values = builtin.mapped_buffer(1000, "u4")
    values[:] = 7
    builtin.shutdown()
    assert values.sum() == 7000


@pytest.mark.gpu
def test_uploads_and_pinned_tensors(runtime):
    out = torch.zeros(100).pin_memory()
    runtime.client("Scale").call([2.0, 0], runtime.upload(np.arange(100, dtype="f4")), out)
    assert out.tolist() == list(range(0, 200, 2))


@pytest.mark.gpu
@pytest.mark.parametrize("awaited", [False, True])
def test_a_torch_tensor_is_taken_after_the_stream_that_produces_it(runtime, awaited):
    scale, stream = runtime.client("Scale"), torch.cuda.Stream()
    given, out = torch.zeros(5000, device="cuda"), torch.zeros(5000, device="cuda")
    torch.cuda.synchronize()
    for number in range(1, 4):
        with torch.cuda.stream(stream):
            torch.cuda._sleep(100_000_000)
            given.fill_(number)
            asyncio.run(scale.call_async([2.0, 0], given, out)) if awaited else scale.call([2.0, 0], given, out)
        assert (out == 2 * number).all()
    with torch.cuda.stream(stream), pytest.raises(warpmail.TimeoutError, match="not sent"):
        torch.cuda._sleep(400_000_000)
        scale.call([2.0, 0], given, out, timeout=0.001)
    scale.call([2.0, 0], given, out)
    assert not stream.query()
    torch.cuda.synchronize()
    image = torch.zeros(4, 8, dtype=torch.uint16, device="cuda")
    runtime.client("NumberRows").call(None, image[:, 6:])
    assert image.cpu()[2].tolist() == [0] * 6 + [3, 3]
    with pytest.raises(warpmail.LayoutMismatchError, match="float16"):
        scale.call([2.0, 0], given.half(), out)


@pytest.mark.gpu
def test_a_tensor_is_kept_while_it_is_in_flight(runtime):
    gc.collect()
    out, before = runtime.mapped_buffer(1000, "f4"), torch.cuda.memory_allocated()
    runtime.client("Scale").submit([2.0, 200_000], torch.ones(1000, device="cuda"), out)
    assert torch.cuda.memory_allocated() > before
    noise = torch.full((1000,), 9.0, device="cuda")
    runtime.client("Check").call(0)
    assert (out == 2).all()
    del noise
    for _ in range(200):
        time.sleep(0.01 if runtime.health() and torch.cuda.memory_allocated() > before else 0)
    assert torch.cuda.memory_allocated() == before


@pytest.mark.gpu
def test_cupy_and_jax_arrays(runtime):
    import cupy
    import jax.numpy

    scale, out = runtime.client("Scale"), cupy.zeros(1000, cupy.float32)
    with cupy.cuda.Stream(non_blocking=True):
        cupy.cuda.Device().synchronize()
        scale.call([2.0, 0], cupy.arange(1000, dtype=cupy.float32) + 1, out)
    assert out.get().tolist() == list(range(2, 2002, 2))
    scale.call([3.0, 0], jax.numpy.arange(1000, dtype="float32") + 2, out)
    assert out.get().tolist() == list(range(6, 3006, 3))
    with pytest.raises(warpmail.InvalidBufferError, match="read-only"):
        scale.call([1.0, 0], out, jax.numpy.zeros(1000, "float32"))

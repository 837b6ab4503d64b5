"""PyTorch beside a runtime under traffic. The argument is the path of libwarpmail_embedded.so."""

import ctypes
import sys
import time
from collections.abc import Callable

import torch

SIZE = 4096


def matmuls() -> None:
    ones = torch.ones(SIZE, SIZE, device="cuda", dtype=torch.bfloat16)
    for _ in range(100):
        product = ones @ ones
    assert bool((product == SIZE).all())


def graph_capture() -> None:
    source = torch.ones(1024, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        partial = source + 1
        # The launcher queues several leases meanwhile.
        time.sleep(0.1)
        result = partial * 2
    source.fill_(4)
    graph.replay()
    assert bool((result == 10).all())


STEPS: list[Callable[[], None]] = [
    matmuls,
    torch.cuda.synchronize,
    torch.cuda.empty_cache,
    graph_capture,
]


def main() -> None:
    library = ctypes.CDLL(sys.argv[1])
    library.embedded_start.restype = ctypes.c_void_p
    library.embedded_stream.restype = ctypes.c_void_p
    for reserve_sms in (False, True):
        embedded = ctypes.c_void_p(library.embedded_start(ctypes.c_bool(reserve_sms)))
        stream = library.embedded_stream(embedded)
        assert bool(stream) == reserve_sms
        with torch.cuda.stream(torch.cuda.ExternalStream(stream) if stream else None):
            for step in STEPS:
                step()
                library.embedded_check(embedded)
                print(f"reserve_sms={reserve_sms}: {step.__name__} works", flush=True)
        library.embedded_stop(embedded)


if __name__ == "__main__":
    main()

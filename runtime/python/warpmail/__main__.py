"""`python -m warpmail`: what a call from Python costs, beside Rust's and a PyTorch graph."""

import argparse
import json
import platform
import sys
from typing import Any

import numpy as np

from . import _bench, _errors
from ._program import Program
from ._runtime import start

_PERCENTILES = {"p50": 50, "p99": 99, "p999": 99.9, "max": 100}
_RATIOS = (("python", "mailbox"), ("torch-graph", "python"), ("torch-graph", "python-float32"))


def _positive(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 10**8:
        raise argparse.ArgumentTypeError("expected a number from 1 to 100000000")
    return int(text)


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m warpmail", description=__doc__)
    parser.add_argument("command", choices=("ping", "lstm"), help="48 bytes each way, or a step of a PyTorch LSTM")
    parser.add_argument("--backend", choices=("auto", "cuda", "cpu"), default="auto")
    parser.add_argument("--device", type=int, default=0, metavar="N", help="the GPU's ordinal")
    parser.add_argument("--samples", type=_positive, default=20_000, metavar="N", help="timed calls for each row")
    parser.add_argument("--rounds", type=_positive, default=2, metavar="N", help="visits to each row")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    return parser.parse_args()


def _find_gpu(backend: str, device: int) -> tuple[str | None, str]:
    """The GPU's name, and why that backend is used."""
    if backend == "cpu":
        return None, "as asked"
    try:
        with start(Program.builtin(), device=device) as runtime:
            return runtime.device, "as asked" if backend == "cuda" else f"because GPU {device} is there"
    except (_errors.NoDriverError, _errors.NoDeviceError) as error:
        if backend == "cuda":
            raise
        return None, f"because there is no GPU to use: {error}"


def _fields(row: _bench.Row) -> dict[str, Any]:
    times = np.percentile(row.times, list(_PERCENTILES.values()), method="inverted_cdf") / 1e3
    counts = {"name": row.name, "bytes": row.bytes, "pacing": row.pacing, "samples": len(row.times), "wrong": row.wrong}
    return counts | {f"{key}_us": float(time) for key, time in zip(_PERCENTILES, times, strict=True)}


def _ratios(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    found = {(row["name"], row["pacing"]): row for row in rows}
    return [
        {"name": f"{over} / {under}", "pacing": pacing}
        | {key: found[over, pacing][f"{key}_us"] / found[under, pacing][f"{key}_us"] for key in ("p50", "p99", "p999")}
        for over, under in _RATIOS
        for pacing in _bench.PACINGS
        if (over, pacing) in found and (under, pacing) in found
    ]


def _table(rows: list[dict[str, Any]]) -> str:
    cells = [[f"{value:.2f}" if isinstance(value, float) else str(value) for value in row.values()] for row in rows]
    lines = [list(rows[0]), *cells] if rows else []
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "".join("  ".join(map(str.ljust, line, widths)).rstrip() + "\n" for line in lines)


def _report(arguments: argparse.Namespace) -> dict[str, Any]:
    gpu, reason = _find_gpu(arguments.backend, arguments.device)
    settings = {"backend": "cuda" if gpu else "cpu", "device": arguments.device}
    torch = _bench.torch_with_gpu(settings)
    cases = _bench.pings(settings, torch) if arguments.command == "ping" else _bench.lstms(settings, bool(torch))
    rows = [_fields(row) for row in _bench.measure(cases, arguments.samples, arguments.rounds)]
    return {
        "schema": 1,
        "command": arguments.command,
        "backend": settings["backend"],
        "backend_reason": reason,
        "device": gpu or platform.machine(),
        "warnings": [] if gpu else ["CPU threads stand in for the GPU: these are not GPU figures"],
        "rows": rows,
        "ratios": _ratios(rows),
        "left_out": [] if torch else [{"name": "torch-graph", "left_out": "needs PyTorch and a GPU"}],
        "failed": [],
    }


def main() -> int:
    arguments = _arguments()
    try:
        report = _report(arguments)
    except (_errors.Error, ImportError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    if arguments.json:
        print(json.dumps(report))
    else:
        print(f"{report['device']}: {report['backend']}, {report['backend_reason']}", *report["warnings"], sep="\n")
        print(*("\n" + _table(report[part]) for part in ("rows", "ratios", "left_out") if report[part]), sep="", end="")
    if wrong := sum(row["wrong"] for row in report["rows"]):
        print(f"error: {wrong} wrong replies", file=sys.stderr)
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())

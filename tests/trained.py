"""Trains the models of docs/models.md, and compares a thousand served steps with PyTorch's own.

The argument is the path of serve-saved.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

STEPS = 1000


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(8, 48, 2)
        self.head = nn.Linear(48, 1)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.head(self.lstm(inputs)[0])


def train(model: nn.Module, loss: Callable[[], Tensor]) -> None:
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    before = loss().item()
    for _ in range(80):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
    assert loss().item() < before / 2, "the model has not learned"


def forecaster() -> nn.Module:
    """Learns to recall an input from two steps before."""
    model = Net()

    def loss() -> Tensor:
        inputs = torch.randn(12, 64, 8)
        return nn.functional.mse_loss(model(inputs)[2:], inputs[:-2, :, :1])

    train(model, loss)
    return model


def classifier() -> nn.Module:
    """Learns which of its first five inputs is largest."""
    model = nn.Sequential(
        nn.Linear(20, 300),
        nn.GELU(),
        nn.LayerNorm(300),
        nn.Linear(300, 200),
        nn.ReLU(),
        nn.Linear(200, 5),
    )

    def loss() -> Tensor:
        inputs = torch.randn(256, 20)
        return nn.functional.cross_entropy(model(inputs), inputs[:, :5].argmax(1))

    train(model, loss)
    return model.append(nn.Softmax(1))


def serve(kind: str, tensors: dict[str, Tensor], inputs: Tensor) -> Tensor:
    with tempfile.NamedTemporaryFile(suffix=".safetensors") as file:
        save_file(tensors, file.name)
        served = subprocess.run(
            [Path(sys.argv[1]).resolve(), kind, file.name],
            input=inputs.numpy().tobytes(),
            stdout=subprocess.PIPE,
            cwd=Path(__file__).parent,
            env={"WARPMAIL_TEST_BACKEND": "cuda", **os.environ},
            check=True,
            timeout=60,
        )
    return torch.frombuffer(bytearray(served.stdout), dtype=torch.float32).view(STEPS, -1)


def compare(kind: str, model: nn.Module, width: int, limit: float) -> None:
    inputs = torch.randn(STEPS, width)
    for dtype, prefix in (
        (torch.float32, ""),
        (torch.float16, "model."),
        (torch.bfloat16, "_orig_mod."),
    ):
        tensors = model.to(dtype).state_dict(prefix=prefix)
        served = serve(kind, tensors, inputs)
        error = (served - model.float()(inputs)).abs().max().item()
        print(f"{kind} saved as {dtype}: the worst error is {error:.1e}", flush=True)
        assert error <= limit


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(4)
    # The served LSTM rounds its weights to f16, and PyTorch's does not.
    compare("lstm", forecaster(), 8, 5e-3)
    compare("mlp", classifier(), 20, 1e-4)


if __name__ == "__main__":
    main()

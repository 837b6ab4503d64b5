import asyncio

import numpy as np
import pytest
import torch
import warpmail
from safetensors.torch import save_file
from torch import nn


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(1)


@torch.no_grad()
def forward(layers, inputs):
    for layer in layers if isinstance(layers, list) else [layers]:
        inputs = layer.float().eval()(inputs)
        inputs = inputs[0] if isinstance(inputs, tuple) else inputs
    return inputs.numpy()


def assert_matches(model, layers, inputs, **options):
    served = np.stack([model(row, **options) for row in inputs.numpy()])
    np.testing.assert_allclose(served, forward(layers, inputs), rtol=0, atol=2e-5)


def norm(width):
    layer = nn.LayerNorm(width, eps=1e-3)
    nn.init.normal_(layer.weight), nn.init.normal_(layer.bias)
    return layer


MODELS = {
    "lstm_s": (128, lambda: [nn.LSTM(128, 96, 2).half(), nn.Linear(96, 1).half()]),
    "lstm": (7, lambda: nn.LSTM(7, 33)),
    "lstm_in_a_cluster": (192, lambda: [nn.LSTM(192, 161, 4, dropout=0.5).half(), nn.Tanh()]),
    "gru": (100, lambda: [nn.GRU(100, 201, 3, bias=False), nn.Linear(201, 3), nn.Softmax(-1)]),
    "mlp_on_a_grid": (784, lambda: nn.Sequential(nn.Linear(784, 1100), nn.ReLU(), nn.Linear(1100, 10)).half()),
    "wide": (2500, lambda: nn.Sequential(nn.Linear(2500, 9), nn.SiLU(), nn.Linear(9, 2301, bias=False))),
    "every_layer": (
        5,
        lambda: nn.Sequential(
            *(nn.Sigmoid(), nn.Linear(5, 600), nn.GELU(), norm(600), nn.LeakyReLU(0.3), nn.Dropout()),
            nn.Sequential(nn.Linear(600, 41), nn.Tanh(), nn.Identity(), norm(41), nn.Linear(41, 2)).bfloat16(),
        ),
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_it_matches_pytorch(backend, name):
    width, make = MODELS[name]
    layers, inputs = make(), torch.randn(12, width)
    with warpmail.Model(layers, backend=backend) as model:
        assert_matches(model, layers, inputs)
        model.reset()
        assert_matches(model, layers, inputs[:3])


def test_streams_and_new_weights(backend):
    first, second, inputs = nn.GRU(4, 6), nn.GRU(4, 6), torch.randn(5, 4)
    with warpmail.Model(first, streams=3, backend=backend) as model:
        for stream in (2, 0):
            assert_matches(model, first, inputs, stream=stream)
        model.reset(2)
        model.replace_weights(second)
        assert_matches(model, second, inputs, stream=2)
        out = np.zeros(6, "f4")
        assert asyncio.run(model.call_async(inputs[0], out=out, stream=1)) is out
        np.testing.assert_allclose(out, forward(second, inputs[:1])[0], atol=2e-5)
        with pytest.raises(warpmail.OutOfRangeError, match="stream 3"):
            model(inputs[0], stream=3)
        with pytest.raises(warpmail.LayoutMismatchError, match="another model"):
            model.replace_weights([first, nn.ReLU()])
        with pytest.raises(warpmail.LayoutMismatchError, match="float64"):
            model(np.zeros(4))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.head = nn.LSTM(3, 8), nn.Linear(8, 2)


def test_a_file_gives_the_same(backend, tmp_path):
    path, net, inputs = tmp_path / "model.safetensors", Net(), torch.randn(4, 3)
    save_file({f"_orig_mod.{name}": tensor for name, tensor in net.state_dict().items()}, path)
    with warpmail.Model(path, backend=backend) as model:
        assert_matches(model, [net.rnn, net.head], inputs)
    deep = nn.Sequential(*(layer for _ in range(6) for layer in (nn.Linear(3, 3), nn.Tanh()))).half()
    save_file(deep.state_dict(), path)
    with warpmail.Model(str(path), activation="tanh", backend="cpu") as model:
        assert_matches(model, deep[:-1], inputs)
    with warpmail.Model(path, layers=["10", "tanh"], backend="cpu") as model:
        assert_matches(model, deep[-2:], inputs)


class Scaled(nn.Linear):
    def forward(self, inputs):
        return 2 * super().forward(inputs)


@pytest.mark.parametrize(
    ("source", "options", "words"),
    [
        (nn.Sequential(nn.Linear(2, 2), nn.Conv1d(1, 1, 1)), {}, "the layer '1' is a Conv1d"),
        (nn.Sequential(nn.Linear(2, 2), nn.GELU("tanh")), {}, "GELU.*tanh"),
        (nn.LSTM(2, 2, bidirectional=True), {}, "LSTM with `bidirectional`"),
        ([nn.Linear(2, 2), nn.Softmax(0)], {}, r"Softmax\(dim=0"),
        (nn.RNN(2, 2), {}, "is a RNN"),
        (Scaled(2, 2), {}, "is a Scaled"),
        (Net(), {}, "is a Net.*list of its layers"),
        (nn.ReLU(), {}, "no dense or recurrent layer"),
        ([nn.Linear(2, 3), nn.Linear(4, 1)], {}, 'layer "1" takes 4 values, and the one before gives 3'),
        ([nn.Linear(1, 1)] * 33, {}, "33 layers"),
        (nn.Linear(1, 20000), {}, "20000 outputs"),
        (nn.Linear(2, 2).double(), {}, "float64"),
        (nn.Linear(2, 2), {"dtype": "int8"}, "`dtype` is int8"),
        (nn.Linear(2, 2), {"streams": 0}, "`streams` is 0"),
        (nn.Linear(2, 2), {"activation": "relu"}, "are for a file"),
        (7, {}, "is a int"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(source, options, words):
    with pytest.raises(warpmail.Error, match=words):
        warpmail.Program.from_model(source, **options)


def test_a_file_that_says_too_little_is_refused(tmp_path):
    def refused(module, words, **options):
        save_file(module.state_dict(), tmp_path / "file")
        with pytest.raises(warpmail.Error, match=words):
            warpmail.Program.from_model(tmp_path / "file", **options)

    square = nn.ModuleDict({"a": nn.Linear(2, 2), "b": nn.Linear(2, 2)})
    refused(square, "in which order")
    refused(square, "`layers` has 'c'", layers=["a", "c"])
    refused(nn.Sequential(*square.values()), "what follows '0'")
    refused(nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)), "the module '1' has the tensors.*running_mean")
    refused(nn.GRU(2, 2, bidirectional=True), "reverse")
    refused(nn.Linear(2, 2).double(), "F64")
    nn.init.constant_(square["a"].weight, 1e6)
    refused(square["a"], "largest f16", dtype=np.float16)
    whole = (tmp_path / "file").read_bytes()
    (tmp_path / "file").write_bytes(whole[:-1])
    with pytest.raises(warpmail.InvalidWeightsError, match="truncated"):
        warpmail.Program.from_model(tmp_path / "file")

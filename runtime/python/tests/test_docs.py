"""The pages' examples run."""

import functools
import re
from pathlib import Path

import pytest
import warpmail


def example(page, words):
    blocks = re.findall(r"```python\n(.*?)```", Path(__file__).with_name(page).read_text(), re.DOTALL)
    (found,) = (block for block in blocks if words in block)
    return found


@pytest.mark.parametrize("page", ["README.md", "python.md"])
def test_the_model(page, backend, monkeypatch):
    monkeypatch.setattr(warpmail, "Model", functools.partial(warpmail.Model, backend=backend))
    names = {}
    exec(example(page, "Model("), names)
    expected = names["head"](names["lstm"](names["torch"].zeros(1, 128))[0])
    assert names["prediction"] == pytest.approx(expected.item(), abs=1e-3)


@pytest.mark.gpu
def test_the_handler(capsys):
    exec(example("python.md", "from_cuda"), {})
    assert capsys.readouterr().out.startswith("110.517")

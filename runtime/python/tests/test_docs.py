"""The pages' examples run."""

import functools
import re
import runpy
from pathlib import Path

import pytest
import warpmail


def example(page, words):
    blocks = re.findall(r"```python\n(.*?)```", Path(__file__).with_name(page).read_text(), re.DOTALL)
    (found,) = (block for block in blocks if words in block)
    return found


def run(script, folder):
    (folder / "example.py").write_text(script)
    return runpy.run_path(str(folder / "example.py"))


@pytest.mark.parametrize("page", ["README.md", "python.md"])
def test_the_model(page, backend, monkeypatch, tmp_path):
    monkeypatch.setattr(warpmail, "Model", functools.partial(warpmail.Model, backend=backend))
    names = run(example(page, "Model("), tmp_path)
    expected = names["head"](names["lstm"](names["torch"].zeros(1, 128))[0])
    assert names["prediction"] == pytest.approx(expected.item(), abs=1e-3)


@pytest.mark.gpu
def test_the_handler(capsys, tmp_path):
    run(example("python.md", "from_cuda"), tmp_path)
    assert capsys.readouterr().out.startswith("110.517")

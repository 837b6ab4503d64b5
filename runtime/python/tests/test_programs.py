import logging

import numpy as np
import pytest
import warpmail

SOURCE = """
#include <warpmail.cuh>
using namespace warpmail;

enum class Plan : uint8_t { Simple, Compound };
WARPMAIL_ENUM(Plan, Plan::Simple, Plan::Compound);

struct Loan { float amount; double years; Plan plan; };
WARPMAIL_MESSAGE(Loan, amount, years, plan);

struct Bank : Program { using State = int32_t; static constexpr uint32_t grid_blocks = 2; };

__device__ Status owed(Thread<Bank>& cx, const Loan& loan, float& total, int32_t& calls) {
    if (loan.years < 0) return failure(1);
    cx.log(Level::Warn, "call", ++calls);
    total = loan.amount * (loan.plan == Plan::Simple ? RATE : expf(0.05f * loan.years));
    return ok;
}

__device__ Status sum(Grid<Bank>& cx, Span<const int32_t> terms, int32_t& out) {
    int32_t all = cx.sum(terms.size(), [&](size_t at) { return terms[at]; });
    cx.once([&] { out = all; });
    return ok;
}

WARPMAIL_PROGRAM(Bank, WARPMAIL_OPERATION(Owed, owed), WARPMAIL_OPERATION(Sum, sum))
"""


def test_source_compiles_with_no_toolkit_and_needs_a_gpu(tmp_path):
    (tmp_path / "rate.h").write_text("#define RATE 2\n")
    (tmp_path / "bank.cu").write_text('#include "rate.h"' + SOURCE, encoding="utf-8-sig", newline="\r\n")
    with pytest.raises(warpmail.UnsupportedError, match="bank.cu` is only GPU code"):
        warpmail.start(warpmail.Program.from_cuda(tmp_path / "bank.cu"), backend="cpu")


def test_a_mistake_has_the_compilers_message():
    with pytest.raises(warpmail.InvalidProgramError, match=r'handlers.cu\(16\): error: identifier "RATE" is undefined'):
        warpmail.Program.from_cuda(SOURCE)
    with pytest.raises(warpmail.InvalidProgramError, match="has a field that is not listed"):
        warpmail.Program.from_cuda(SOURCE.replace("years, plan)", "years)"), ["-DRATE=2"])
    with pytest.raises(warpmail.InvalidProgramError, match="NUL in line 2"):
        warpmail.Program.from_cuda("\n\0" + SOURCE)
    with pytest.raises(FileNotFoundError):
        warpmail.Program.from_ptx("missing.ptx")


@pytest.mark.gpu
def test_compiled_handlers_answer_log_and_are_replaced(caplog):
    with warpmail.start(warpmail.Program.from_cuda(SOURCE, ["-DRATE=2"])) as runtime:
        owed, loan = runtime.client("Owed"), {"amount": 100.0, "years": 2.0, "plan": "Simple"}
        assert owed.call(loan | {"plan": "Compound"}) == pytest.approx(110.517, abs=1e-3)
        assert runtime.client("Sum").call(np.arange(1000, dtype="i4")) == 499500
        runtime.replace(warpmail.Program.from_cuda(SOURCE, ["-DRATE=3"]))
        assert owed.call(loan) == 300
    lines = [record.message for record in caplog.records if record.name == "warpmail.handler"]
    assert len(lines) == 2 and "call 2" in lines[1]


def test_settings_are_checked_by_name(backend):
    for settings, words in [
        ({"lane": 1}, "no setting `lane`.*lanes"),
        ({"lanes": -1}, "`lanes` is -1"),
        ({"slots": 3}, "slots"),
        ({"standby": 1}, "give a bool"),
        ({"lease": "soon"}, "give seconds"),
        ({"backend": "gpu"}, "'cuda' or 'cpu'"),
    ]:
        with pytest.raises(warpmail.InvalidSettingError, match=words):
            warpmail.start(warpmail.Program.builtin(), **{"backend": backend, **settings})
    with pytest.raises(TypeError, match="warpmail.Program"):
        warpmail.start("handlers.ptx")


def test_the_runtime_logs_at_the_loggers_level(backend, caplog):
    for level, count in [(logging.WARNING, 0), (logging.INFO, 1)]:
        with caplog.at_level(level, "warpmail"):
            warpmail.start(warpmail.Program.builtin(), backend=backend).shutdown()
        assert sum("is serving" in record.message and "lanes=1" in record.message for record in caplog.records) == count

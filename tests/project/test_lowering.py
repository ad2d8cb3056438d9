"""What stands between the encoders and a GPU's compiler. test_gpu.py shows that the real kernels come out right."""

import sys
from pathlib import Path

import pytest

from support.programs import Program

ROOT = Path(__file__).parents[2]


def lower(folder, body, status):
    source = folder / "kernel.c"
    source.write_text(f"extern unsigned out[];\nvoid kernel_one(void)\n{{\n{body}\n}}\n")
    args = ["-B", "-m", "lower", folder / "kernels.inc", folder / "tables.inc", "cc", source]
    return Program(Path(sys.executable))(*args, env={"PYTHONPATH": str(ROOT / "backends" / "gpu")}, status=status)


def test_what_is_constant_is_worked_out(tmp_path):
    lower(tmp_path, "unsigned *const p = out + 2; p[1] = (unsigned)(-7 / 2 + 5) << 3;", status=0)
    assert "AT(out, 3) = 16u;" in (tmp_path / "kernels.inc").read_text()


def test_an_array_takes_designators(tmp_path):
    lower(tmp_path, "const unsigned sizes[3] = {[2] = 5, [0] = 7}; out[0] = sizes[2];", status=0)
    assert "5u" in (tmp_path / "kernels.inc").read_text()


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("out[0] = out[1] * 0.5;", "0.5 is a double"),
        ("long n = 1;", "type long"),
        ("while (out[0]) out[0]--;", "While"),
        ("for (int i = 0; i < 9; i++) if (out[i]) break;", "Break"),
        ("for (int i = 0; i < 9; i++) if (out[i]) return;", "For"),
        ("unsigned *p = out; p = out + 1;", "set only once"),
        ("unsigned *p; if (out[0]) p = out;", "set only once"),
        ("unsigned a[2], b[2]; *(out[0] ? a : b) = 1;", "between a pointer and NULL"),
        ("out[0] = sizeof out[0];", "sizeof"),
        ("out[0] = abs(out[1]);", "abs"),
        ("out[1] = out[0]++;", "a number is needed"),
    ],
)
def test_c_that_cannot_be_lowered_is_refused_by_line(tmp_path, body, words):
    message = lower(tmp_path, body, status=1).stderr
    assert "kernel.c:4" in message
    assert words in message


def test_vulkans_arithmetic_is_exact_on_a_rough_device(tmp_path):
    """lavapipe divides exactly, so only this test makes the mending of quotients work."""
    source, program = ROOT / "tests" / "gpu" / "vulkan" / "arithmetic.cpp", tmp_path / "arithmetic"
    Program(Path("c++"))("-std=c++20", "-O1", "-fwrapv", "-ffp-contract=off", f"-I{ROOT}", source, "-o", program)
    wrong_quotients, wrong_sums, wrong_if_unfused = map(int, Program(program)().stdout.split())
    assert (wrong_quotients, wrong_sums) == (0, 0)
    assert wrong_if_unfused > 100_000

"""What every subcommand shares: options, help and exit statuses."""

import json
import os
import re
import resource

import pytest

from support.container import Gguf, Kind


@pytest.fixture
def model(tmp_path):
    return Gguf().set("general.name", Kind.STRING, "tiny").write(tmp_path / "model.gguf")


def test_version(ggufkit):
    assert re.fullmatch(r"ggufkit \d+\.\d+\.\d+\n", ggufkit("--version").stdout)


def test_every_listed_command_has_help(ggufkit):
    commands = re.findall(r"^  (\w+) ", ggufkit("--help").stdout, re.MULTILINE)
    assert "inspect" in commands
    for command in commands:
        text = ggufkit(command, "--help").stdout
        assert text.startswith(f"Usage: ggufkit {command} ")
        assert text == ggufkit("help", command).stdout == ggufkit(command, "operand", "-h").stdout


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ([], "Usage"),
        (["inspct"], "unknown command 'inspct'"),
        (["--verison"], "unknown option '--verison'"),
        (["inspect"], "too few arguments"),
        (["inspect", "a", "b"], "unexpected argument 'b'"),
        (["inspect", "a", "--jsno"], "unknown option '--jsno'"),
        (["inspect", "a", "--js"], "unknown option '--js'"),
        (["inspect", "a", "--json=yes"], "--json takes no value"),
        (["inspect", "a", "--\x1b[2J"], r"'--\x1b[2J'"),
        (["quantize", "a", "b", "Q8_0", "--imatrix"], "--imatrix needs a value"),
        (["quantize", "a", "b", "Q8_0", "--imatrix", "--pure"], "--imatrix needs a value"),
        (["quantize", "a", "b", "Q8_0", "--imatrix", "c", "--imatrix=d"], "more than once"),
        (["quantize", "a", "b", "Q8_0", "--threads=2x"], "not '2x'"),
        (["quantize", "a", "b", "Q8_0", "--threads", "-1"], "not '-1'"),
    ],
)
def test_a_wrong_command_line_is_named(ggufkit, args, words):
    result = ggufkit(*args, status=2)
    assert words in result.stderr
    assert result.stdout == ""


def test_options_come_anywhere(ggufkit, model):
    last = ggufkit("inspect", model, "--json").stdout
    assert last == ggufkit("inspect", "--json", model).stdout == ggufkit("--json", "inspect", model).stdout


def test_two_dashes_end_the_options(ggufkit, model):
    model.rename(model.with_name("--json"))
    assert ggufkit("inspect", "--", "--json", cwd=model.parent).stdout.startswith("File ")


def test_a_result_that_cannot_be_written_is_an_error(ggufkit, model, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))

    with (tmp_path / "out.txt").open("w") as out:
        result = ggufkit("inspect", model, stdout=out, preexec_fn=limit, status=2)
    assert "standard output: File too large" in result.stderr


def test_a_closed_pipe_is_a_quiet_error(ggufkit, model):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe:
        assert ggufkit("inspect", model, stdout=pipe, status=2).stderr == ""


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_colour_on_a_terminal_honours_no_color(ggufkit, model, no_color, coloured):
    screen, terminal = os.openpty()
    ggufkit("inspect", model, stdout=terminal, env={"TERM": "xterm", "NO_COLOR": no_color})
    shown = b""
    while b'"tiny"' not in shown:
        shown += os.read(screen, 4096)
    os.close(terminal)
    os.close(screen)
    assert (b"\x1b[" in shown) == coloured


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        *((f"{name} absent.gguf --json", "io") for name in ("inspect", "layout", "place", "hash")),
        *((f"{name} absent.gguf out --json", "io") for name in ("release", "diff", "merge")),
        ("quantize absent.gguf out Q8_0 --json", "io"),
        ("--json quantize", "argument"),
        ("inspect a.gguf --no-such-option --json", "argument"),
        ("nothing --json", "argument"),
        ("check a.gguf --policy absent --format=JSON", "io"),
    ],
)
def test_under_json_a_failure_is_json_too(ggufkit, tmp_path, line, kind):
    result = ggufkit(*line.split(), status=2, cwd=tmp_path)
    message = result.stderr.removeprefix("ggufkit: error: ").strip()
    assert json.loads(result.stdout) == {"schema": 1, "error": {"kind": kind, "message": message}}

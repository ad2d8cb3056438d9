"""Completion: what the command offers, and what Tab then does in bash, zsh and fish."""

import os
import re
import shutil
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from support.installed import Installation
from support.models import Llama, make_model


def offered(ggufkit, line):
    """The words for the end of a line, or "files"."""
    kind, _, *words = ggufkit("__complete", *line.split(" ")).stdout.splitlines()
    return "files" if kind == "files" else [word.split("\t")[0] for word in words]


def test_every_command_and_option_is_offered_and_every_file_is_completed(ggufkit):
    commands = re.findall(r"^  (\w+) ", ggufkit("--help").stdout, re.MULTILINE)
    assert offered(ggufkit, "") == offered(ggufkit, "help ") == commands
    for command in commands:
        options = re.findall(r"^  (-\S+) (\S*)", ggufkit(command, "--help").stdout.split("\n\n")[2], re.MULTILINE)
        assert offered(ggufkit, f"{command} -") == [name for name, _ in options]
        for name in (name for name, value in options if value in ("F", "FILE", "PATH")):
            assert offered(ggufkit, f"{command} {name} ") == "files"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--v", ["--version"]),
        ("nonsense --imat", []),
        ("help quantize ", []),
        ("--json inspect ", "files"),
        ("inspect a ", ["--whole", "--json", "--help"]),
        ("inspect -- --", "files"),
        ("inspect -- a ", []),
        ("check a b c ", "files"),
        ("quantize --threads 4 --pure in ", "files"),
        ("quantize --threads=4 in --imatrix m out q4_k", ["Q4_K_S", "Q4_K_M", "Q4_K_L"]),
        ("convert in out Q8_0,bf", ["BF16"]),
        ("quantize --threads ", []),
        ("quantize --include-weights ", []),
        ("quantize --calibration ", "files"),
        ("quantize --tensor-type ", []),
        ("quantize --tensor-type=attn_v=q8", ["Q8_0"]),
        ("layout --type q8", ["Q8_0", "Q8_1", "Q8_K"]),
        ("convert --architecture mix", ["mixtral"]),
        ("edit --set-file key=", "files"),
        ("quantize --pure=", []),
        ("quantize --imatrix=a\nb", []),
    ],
)
def test_the_offer_follows_the_line(ggufkit, line, expected):
    assert offered(ggufkit, line) == expected


@pytest.mark.parametrize(
    "option", ["quantize --effort", "quantize --backend", "check --format", "place -sm", "place --cache-type-v"]
)
def test_a_list_of_values_is_the_one_that_a_refusal_gives(ggufkit, tmp_path, option):
    model = make_model(Llama(layers=1)).write(tmp_path / "in.gguf")
    more = [tmp_path / "out.gguf", "Q8_0"] if option.startswith("quantize") else []
    refusal = ggufkit(*option.split(), "wrong", model, *more, status=2).stderr
    assert re.findall(r"\w+", re.search(r"(\w+, )+\w+ or \w+", refusal)[0].replace(" or ", " ")) == offered(
        ggufkit, option + " "
    )


# What is typed before Tab, and the arguments that the line then has.
TYPED = {
    "qua": ["quantize"],
    "quantize --imat": ["quantize", "--imatrix"],
    "place -ncm": ["place", "-ncmoe"],
    "inspect mod": ["inspect", "model one.gguf"],
    "inspect 'mod": ["inspect", "model one.gguf"],
    "inspect fol\t": ["inspect", "folder/inner.gguf"],
    "quantize model\\ one.gguf out iq4_x": ["quantize", "model one.gguf", "out", "IQ4_XS"],
    "quantize a b Q8_0,IQ4_N": ["quantize", "a", "b", "Q8_0,IQ4_NL"],
    "quantize --effort b": ["quantize", "--effort", "best"],
    "quantize --backend=v": ["quantize", "--backend=vulkan"],
    "quantize --threads=2 a b BF": ["quantize", "--threads=2", "a", "b", "BF16"],
    "quantize --imatrix=mod": ["quantize", "--imatrix=model one.gguf"],
    "quantize --tensor-type attn_v=Q6": ["quantize", "--tensor-type", "attn_v=Q6_K"],
    "quantize --threads mod": ["quantize", "--threads", "mod"],
    "convert hf://a/b out BF": ["convert", "hf://a/b", "out", "BF16"],
    "edit --set-file key=mod": ["edit", "--set-file", "key=model one.gguf"],
}

# Each shell finds the script by its own rules, from the folder `share`.
SHELLS = {
    "bash": (["--norc", "-i"], ". /usr/share/bash-completion/bash_completion"),
    "zsh": (["-f", "-i"], "bindkey -e; fpath+=$XDG_DATA_DIRS/zsh/site-functions; autoload compinit; compinit -u -D"),
    "fish": (["-i"], "set fish_autosuggestion_enabled 0"),
}


def type_into(command, keys, **options):
    """Types at a terminal, and returns what the screen was sent by the time that the program ends."""
    screen, terminal = os.openpty()
    shown = []

    def watch():
        with suppress(OSError):
            while chunk := os.read(screen, 4096):
                shown.append(chunk)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    os.write(screen, keys.encode())
    subprocess.run(
        ["setsid", "--ctty", *command], stdin=terminal, stdout=terminal, stderr=terminal, timeout=120, **options
    )
    os.close(terminal)
    watcher.join(10)
    os.close(screen)
    return b"".join(shown).decode(errors="replace")


@pytest.mark.full
@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_in_a_real_shell(ggufkit, tmp_path, shell):
    if not shutil.which(shell) or not Path("/usr/share/bash-completion/bash_completion").exists():
        pytest.skip(f"{shell} or bash-completion is not installed: run ./dev test --full")
    prefix = Installation.staged(ggufkit, tmp_path / "stage").command.path.parent.parent
    work = tmp_path / "work"
    (work / "folder").mkdir(parents=True)
    (work / "folder" / "inner.gguf").touch()
    (work / "model one.gguf").touch()
    (tmp_path / "data" / "fish" / "generated_completions").mkdir(parents=True)  # or fish reads every man page

    # After Tab, Ctrl-A and Ctrl-E turn the line into one that prints its words.
    flags, setup = SHELLS[shell]
    lines = [f"ggufkit {typed}\t\x01printf '%s\\n' \x05 >../{number}" for number, typed in enumerate(TYPED)]
    env = {
        "HOME": tmp_path,
        "PATH": f"{prefix}/bin:{os.environ['PATH']}",
        "TERM": "vt100",
        "XDG_DATA_DIRS": prefix / "share",
        "XDG_DATA_HOME": tmp_path / "data",
    }
    screen = type_into([shell, *flags], "\n".join([setup, *lines, "exit\n"]), cwd=work, env=env)
    results = {typed: tmp_path / str(number) for number, typed in enumerate(TYPED)}
    assert {typed: path.read_text().splitlines()[1:] for typed, path in results.items() if path.exists()} == TYPED, (
        screen
    )

"""What is known of an architecture lives in libgguf/arch/models/, and no other code depends on its name."""

import ctypes
import os
import re
from itertools import count, takewhile
from pathlib import Path

import pytest

from upstream.ours import UNLOADABLE

ROOT = Path(__file__).parents[2]
COVERAGE_TENSORS = 3
HOMES = ("libgguf/arch/models/", "libgguf/arch/projectors/", "libgguf/import/projectors/", "libgguf/import/families/")

# llama.cpp gives some tokenizers, pre-tokenizers and chat templates the same name as an architecture.
FILES_OF_OTHER_NAMES = (
    "libgguf/check/model_tokenizer.c",
    "libgguf/container/privacy.c",
    "libgguf/tokenizer/pretokenizers.c",
    "libgguf/tokenizer/spacing.c",
    "quant/rewrite/template.c",
)
LINES_OF_OTHER_NAMES = re.compile(
    r'tokenizer\.ggml\.model|gk_tokenizer_write_names|strncasecmp\(name .*"phi3"|"runs models'
)
COMPARISON = re.compile(
    r"\b(str\w*cmp|str\w*str|gk_value_is\w*|key_contains)\([^;]*(GK_KEY_ARCHITECTURE|architecture\b|\barch->name)"
)


@pytest.fixture(scope="module")
def coverage(ggufkit):
    if os.environ.get("GGUFKIT_SANITIZED"):
        pytest.skip("Python cannot load a library that was built with AddressSanitizer")
    library = ctypes.CDLL(str(ggufkit.path.parents[1] / "libggufkit.so"))
    library.gk_architecture_name.restype = ctypes.c_char_p
    names = takewhile(bool, (library.gk_architecture_name(ctypes.c_size_t(i)) for i in count()))
    return {name.decode(): library.gk_architecture_coverage(name) for name in names}


def lines_that_use_a_name(path, text, names):
    for line in re.sub(r"/\*.*?\*/", "", text, flags=re.S).splitlines():
        strings = set(re.findall(r'"((?:[^"\\]|\\.)*)"', line))
        may_be_another = path in FILES_OF_OTHER_NAMES or LINES_OF_OTHER_NAMES.search(line)
        is_lookup = path == "libgguf/arch/arch.c"
        if (strings & names and not may_be_another) or (COMPARISON.search(line) and not is_lookup):
            yield f"{path}: {line.strip()}"


def test_every_architecture_that_llama_cpp_loads_has_its_tensors_described(coverage):
    assert {name for name, level in coverage.items() if level != COVERAGE_TENSORS} == set(UNLOADABLE)


def test_no_other_code_compares_an_architectures_name(coverage):
    files = [file for top in ("libgguf", "quant", "backends", "tools") for file in (ROOT / top).rglob("*.[ch]")]
    texts = {file.relative_to(ROOT).as_posix(): file.read_text() for file in files}
    others = {path: text for path, text in texts.items() if not path.startswith(HOMES)}
    assert [line for path, text in others.items() for line in lines_that_use_a_name(path, text, set(coverage))] == []


@pytest.mark.parametrize(
    ("path", "line"),
    [
        ("quant/plan/mixes.c", 'static const char *const special[] = {"falcon"};'),
        ("libgguf/tokenizer/pretokenizers.c", 'if (strcmp(request->architecture, "falcon") == 0)'),
        ("libgguf/check/model_tokenizer.c", "gk_value_is_one_of(gk_outline_value(o, GK_KEY_ARCHITECTURE), list, 2);"),
    ],
)
def test_a_comparison_is_found(path, line):
    assert list(lines_that_use_a_name(path, line, {"falcon"})) == [f"{path}: {line}"]

"""Each case of support/family_cases converts as llama.cpp's converter does, and computes what transformers does.

With GGUFKIT_WRITE_DIGESTS=1 and -n0, the full tests record the selected cases for the default test.
"""

import json
import os
import re

import numpy as np
import pytest
from safetensors.numpy import load_file

from support.family_cases import all_cases, fold, record_of, write_record
from support.family_checks import differences, digest_of, kept_results, run_prompt, tokens_of, write_recorded
from support.reference import Build, families

CASES = all_cases()


@pytest.fixture(scope="module")
def kept(request, torch_python, current):
    """The peers' results for the cases that were selected."""
    selected = [item for item in request.session.items if item.module is request.module and "made" in item.fixturenames]
    return kept_results({item.callspec.params["name"] for item in selected}, torch_python, current)


@pytest.fixture
def made(kept, name):
    if (kept[name] / "error.txt").is_file():
        pytest.fail((kept[name] / "error.txt").read_text(), pytrace=False)
    return kept[name]


@pytest.fixture
def convert(ggufkit, tmp_path, name):
    def run(folder, *words):
        errors = ggufkit("convert", folder, tmp_path / "ours.gguf", *words, *CASES[name].options).stderr
        warnings = [line for line in errors.splitlines() if "warning" in line]
        assert CASES[name].warns in "\n".join(warnings)
        assert CASES[name].warns or not warnings
        return tmp_path / "ours.gguf"

    return run


@pytest.mark.full
@pytest.mark.parametrize("name", [name for name, case in CASES.items() if not case.no_converter])
def test_tensors_and_keys_are_the_converters(made, convert, name):
    if lines := differences(CASES[name], convert(made / "model", "F32"), made / "converter.gguf"):
        pytest.fail("\n".join(lines), pytrace=False)


@pytest.mark.full
@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.runs_alone and not case.outputs_test])
def test_logits_are_right(made, convert, current, name):
    tokens, logits = run_prompt(current, convert(made / "model", "F32"), options=CASES[name].llama_options)
    assert tokens == tokens_of(made / "model")
    assert 0 < np.ptp(logits) < np.inf
    if CASES[name].stands_in or not CASES[name].no_transformers:
        wanted = np.fromfile(made / "logits.f32", np.float32).reshape(len(tokens), -1)
        error = float(np.abs(logits[:, : wanted.shape[1]] - wanted).max() / np.ptp(wanted))
        print(f"{name}: {error:.1e}")
        assert error < CASES[name].tolerance


@pytest.mark.full
@pytest.mark.parametrize("name", CASES)
def test_the_record_is_what_transformers_saves(made, convert, tmp_path, name):
    config = json.loads((made / "model" / "config.json").read_text())
    config.pop("transformers_version", None)
    saved = {"config": config, "shapes": fold(load_file(made / "model" / "model.safetensors"))}
    if os.environ.get("GGUFKIT_WRITE_DIGESTS"):
        write_record(name, {"digest": digest_of(convert(write_recorded(name, saved, tmp_path / "model"))), **saved})
    assert saved.items() <= record_of(name).items()


@pytest.mark.parametrize("name", CASES)
def test_the_digest_is_pinned(convert, tmp_path, name):
    record = record_of(name)
    assert digest_of(convert(write_recorded(name, record, tmp_path / "model"))) == record["digest"]


@pytest.mark.full
def test_the_reference_page_lists_120_of_the_converters_text_classes(ggufkit, current):
    source = (current.source / "conversion" / "__init__.py").read_text()
    theirs = set(
        re.findall(r'(?m)^    "(.+?)":', source[source.index("TEXT_MODEL_MAP") : source.index("MMPROJ_MODEL_MAP:")])
    )
    ours = set(re.findall(r"(?m)^\| `(\S+)` \|", list(families(Build(ggufkit.path.parents[1])))[2]))
    print(f"{len(ours & theirs)} of {len(theirs)}")
    assert len(ours & theirs) >= 120

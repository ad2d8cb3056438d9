"""A release that is killed, shared among parts or pointed at other files ends the same, and loses nothing."""

import json
import random
import shutil
import subprocess
from pathlib import Path

import pytest

from support.checkpoints import make_checkpoint
from support.faults import CAUSES, Injector
from support.measuring import random_text
from support.models import Llama, make_imatrix, make_model
from support.outputs import refuses
from support.programs import Program
from support.releases import WORK, assert_whole, uploaded
from support.seeds import with_covariance

SOURCE = make_model(Llama(ffn=256, layers=1))
OUT, WHOLE = Path("out"), Path("whole")
PLAIN = ["--types", "Q4_0,Q8_0,5bpw", "--imatrix", "imatrix.gguf", "--split-max-size", "500K", "--threads", 1]
RUNNING = ["--types", "Q4_0,Q5_1", "--calibration", "text.txt", "--eval", "text.txt", "--context", 64, "--threads", 1]


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    SOURCE.write(Path("in.gguf"))
    make_imatrix(SOURCE).write(Path("imatrix.gguf"))
    random_text(Path("text.txt"), 300)


def start_from(earlier, folder):
    shutil.rmtree(folder, ignore_errors=True)
    if earlier.exists():
        shutil.copytree(earlier, folder)


@pytest.mark.parametrize("n_kills", [8, pytest.param(120, marks=pytest.mark.full)])
@pytest.mark.parametrize("job", ["new", "changed", "running"])
def test_killed_at_seeded_moments_it_ends_with_the_same_files(ggufkit, interrupter, request, job, n_kills):
    source, options, earlier = "in.gguf", PLAIN, Path("earlier")
    if job == "changed":
        ggufkit("release", source, earlier, *PLAIN, "--tensor-type", "ffn=q5_0")
    if job == "running":
        request.getfixturevalue("peer")
        source, options = make_checkpoint(hidden_size=64, intermediate_size=64).write(Path("checkpoint")), RUNNING
    start_from(earlier, WHOLE)
    steps = interrupter.steps("release", source, WHOLE, *options)
    wanted = assert_whole(WHOLE)
    known = wanted.items() | uploaded(earlier).items()
    # Most steps are writes of tiles, so half of the kills are at the others. The count of journal writes varies.
    rng, safe = random.Random(0), range(1, len(steps) - 12)
    others = [step for step in safe if steps[step - 1][0] != "write"]
    for step in rng.sample(safe, n_kills // 2) + rng.sample(others, n_kills // 2):
        start_from(earlier, OUT)
        ggufkit("release", source, OUT, *options, status=None, env=interrupter.env(at=step, action="kill"))
        assert uploaded(OUT).items() <= known, step
        if (OUT / "SHA256SUMS").exists():
            Program(Path("sha256sum"))("--check", "SHA256SUMS", cwd=OUT)
        ggufkit("release", source, OUT, *options)
        assert assert_whole(OUT) == wanted, step


def test_models_that_were_encoded_before_a_kill_are_not_encoded_again(ggufkit, interrupter):
    request = ["--types", "Q4_0,Q8_0", "--no-imatrix", "--threads", 1]
    steps = interrupter.steps("release", "in.gguf", WHOLE, *request)
    moved = steps.index(("rename", (WHOLE / "in-Q4_0.gguf").stat().st_ino))
    moved = max(number for number, step in enumerate(steps, 1) if step == steps[moved])
    interrupter.at(moved, "kill", "release", "in.gguf", OUT, *request)
    assert [file["encoded_tensors"] for file in ggufkit.json("release", "in.gguf", OUT, *request)["files"]] == [0, 0]


@pytest.mark.parametrize("action", ["interrupt", "full"])
def test_a_signal_or_a_full_disk_is_reported_and_the_next_run_finishes(ggufkit, interrupter, action):
    step = len(interrupter.steps("release", "in.gguf", WHOLE, *PLAIN)) // 3
    stopped = interrupter.at(step, action, "release", "in.gguf", OUT, *PLAIN, "--json")
    assert json.loads(stopped.stdout)["error"]["kind"] == ("io" if action == "full" else "cancelled")
    assert (stopped.returncode, "--resume" in stopped.stderr) == (2 if action == "full" else -15, False)
    ggufkit("release", "in.gguf", OUT, *PLAIN)
    assert assert_whole(OUT) == uploaded(WHOLE)


@pytest.mark.parametrize("n_faults", [12, pytest.param(1500, marks=pytest.mark.full)])
def test_a_failed_call_gives_an_error_or_the_same_files(ggufkit, tmp_path, n_faults):
    injector = Injector.build(ggufkit, tmp_path)
    tiny = make_model(Llama(width=32, ffn=32, head_size=16, layers=1, vocab=260))
    tiny.write(Path("in.gguf"))
    make_imatrix(tiny).write(Path("imatrix.gguf"))
    ggufkit("release", "in.gguf", "earlier", *PLAIN[2:], "--types", "Q4_0")
    args = ["release", "in.gguf", "out", *map(str, PLAIN[2:]), "--types", "Q4_0,Q4_1", "--json"]
    start_from(Path("earlier"), OUT)
    steps, wanted = injector.run(tmp_path, args, {}, own=1).steps, uploaded(OUT)
    for step in random.Random(0).sample(range(1, len(steps) + 1), min(n_faults, len(steps))):
        start_from(Path("earlier"), OUT)
        run = injector.run(tmp_path, args, {}, own=1, at=step)
        assert (run.result.returncode in (0, 2), run.leaks) == (True, []), run
        if run.result.returncode:
            assert CAUSES.search(run.result.stderr), run
            ggufkit(*args)
        assert uploaded(OUT) == wanted, run


# ---- Parts ----


def test_parts_in_any_order_give_the_files_of_one_run(ggufkit):
    ggufkit("release", "in.gguf", WHOLE, *PLAIN)
    reports = [ggufkit.json("release", "in.gguf", OUT, *PLAIN, "--part", f"{part}/4") for part in (3, 4, 1, 2)]
    assert [sum(file["done"] for file in report["files"]) for report in reports] == [1, 1, 2, 3]
    assert [report["finished"] for report in reports] == [False, False, False, True]
    assert assert_whole(OUT) == uploaded(WHOLE)


def test_parts_that_start_together_calibrate_once(ggufkit, peer):
    source = make_checkpoint(hidden_size=64, intermediate_size=64).write(Path("checkpoint"))
    ggufkit("release", source, WHOLE, *RUNNING)
    command = [str(word) for word in (ggufkit.path, "release", source, OUT, *RUNNING, "--json", "--part")]
    parts = [subprocess.Popen([*command, f"{part}/3"], stdout=subprocess.PIPE) for part in (1, 2, 3)]
    reports = [json.loads(part.communicate(timeout=300)[0]) for part in parts]
    assert [report.get("error") for report in reports] == [None] * 3
    assert assert_whole(OUT) == uploaded(WHOLE)


def test_a_second_run_in_the_folder_is_refused(ggufkit, interrupter):
    with interrupter.paused(10, "release", "in.gguf", OUT, *PLAIN):
        assert ggufkit.json("release", "in.gguf", OUT, *PLAIN, status=2)["error"]["kind"] == "busy"
    assert_whole(OUT)


# ---- What is in the folder already ----


@pytest.mark.parametrize("name", ["README.md", "in-Q4_0.gguf", "SHA256SUMS"])
def test_a_file_that_no_release_made_needs_force(ggufkit, tmp_path, name):
    OUT.mkdir()
    (OUT / name).write_text("mine")
    refuses(ggufkit, tmp_path, ["in.gguf", OUT, *PLAIN], name, "--force", command="release")
    ggufkit("release", "in.gguf", OUT, *PLAIN, "--force")
    assert_whole(OUT)


def test_no_input_is_replaced_even_by_force(ggufkit, tmp_path):
    folder = make_checkpoint().write(Path("checkpoint"))
    (folder / "README.md").write_text("# The source's card\n")
    refuses(ggufkit, tmp_path, [folder, folder, "--no-imatrix", "--force"], "README.md", "input", command="release")
    source = SOURCE.write(Path("a-F16.gguf"))
    refuses(ggufkit, tmp_path, [source, ".", "--types", "F16", "--force"], "input", command="release")


def test_an_edited_card_stays(ggufkit):
    ggufkit("release", "in.gguf", OUT, "--types", "Q8_0")
    (OUT / "README.md").write_text("mine")
    assert ggufkit.json("release", "in.gguf", OUT, "--types", "Q8_0")["warnings"] == []
    (warning,) = ggufkit.json("release", "in.gguf", OUT, "--types", "F16")["warnings"]
    assert ((OUT / "README.md").read_text(), str(OUT / WORK / "README.md") in warning) == ("mine", True)
    assert "in-F16.gguf" in (OUT / WORK / "README.md").read_text()
    shutil.copy(OUT / WORK / "README.md", OUT)
    assert ggufkit.json("release", "in.gguf", OUT, "--types", "F16")["warnings"] == []
    (OUT / "README.md").write_text("mine")
    ggufkit("release", "in.gguf", OUT, "--types", "F16", "--force")
    assert_whole(OUT)


@pytest.mark.parametrize(("name", "shape"), [("in", Llama()), ("other", Llama(ffn=256, layers=1, seed=1))])
def test_another_model_needs_force(ggufkit, name, shape):
    ggufkit("release", "in.gguf", OUT, "--types", "Q8_0")
    before, other = uploaded(OUT), make_model(shape).write(Path(f"{name}.gguf"))
    assert "another model" in ggufkit("release", other, OUT, "--types", "Q8_0", status=2).stderr
    assert uploaded(OUT) == before
    ggufkit("release", other, OUT, "--types", "Q8_0", "--force")
    assert assert_whole(OUT).keys() == {"README.md", "SHA256SUMS", f"{name}-Q8_0.gguf"}


@pytest.mark.parametrize(
    ("option", "kept"),
    [
        ("--imatrix imatrix.gguf", "--no-imatrix"),
        ("--calibration covariances.gguf", "--imatrix imatrix.gguf"),
        ("--tensor-type ffn=q5_0", ""),
        ("--override-kv general.license=str:mit", ""),
        ("--effort fast", ""),
        ("--split-max-size 500K", ""),
        ("--no-imatrix", ""),
    ],
)
def test_an_option_that_is_forgotten_with_one_more_type_changes_nothing(ggufkit, tmp_path, option, kept):
    with_covariance(make_imatrix(SOURCE)).write(Path("covariances.gguf"))
    ggufkit("release", "in.gguf", OUT, "--types", "Q8_0", *option.split())
    request = ["in.gguf", OUT, "--types", "F16", *kept.split()]
    refuses(ggufkit, tmp_path, request, option.split()[0], "give that again", command="release")
    ggufkit("release", *request, "--force")
    assert_whole(OUT)


def test_stray_models_are_named_and_a_set_that_lacks_a_shard_is_mended(ggufkit):
    ggufkit("release", "in.gguf", OUT, *PLAIN)
    wanted = uploaded(OUT)
    next(OUT.glob("in-Q8_0/*-00001-*")).unlink()
    (OUT / "in-Q8_0/old.gguf").touch()
    (warning,) = ggufkit.json("release", "in.gguf", OUT, *PLAIN[2:], "--types", "Q4_0")["warnings"]
    assert "old.gguf: it is no part" in warning
    assert wanted.items() < uploaded(OUT).items()


def test_a_ledger_cannot_name_a_file_outside_the_folder_and_a_later_one_is_refused(ggufkit):
    ggufkit("release", "in.gguf", OUT, "--types", "Q8_0")
    entry = OUT / WORK / "Q8_0.json"
    entry.write_text(entry.read_text().replace("in-Q8_0.gguf", "../text.txt"))
    ggufkit("release", "in.gguf", OUT, "--types", "Q8_0", "--force")
    assert Path("text.txt").exists()
    entry.write_text('{"version": 2}')
    assert "later release" in ggufkit("release", "in.gguf", OUT, "--types", "Q8_0", status=2).stderr

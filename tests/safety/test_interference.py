"""At each step of each command that writes, an input changes, a second writer runs, or the process is killed.

There are two versions of every input, with the same size and header and other weights. Whatever happens, an output must
be wholly that of one version, and no file that the command did not read may be lost.
"""

import os
import random
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from support.checkpoints import make_checkpoint
from support.container import write_shards
from support.measuring import random_text
from support.models import Llama, make_imatrix, make_model
from support.outputs import contents
from support.seeds import with_covariance

TINY = Llama(width=64, ffn=64, head_size=32, layers=1, vocab=260)
SAMPLE = 4 if os.environ.get("GGUFKIT_SANITIZED") else 10  # steps of each command, beside its last few
RUN = "--context 32 --chunks 1"
QUANTIZE = "quantize {i}/m.gguf {o}/q.gguf Q4_0 --threads 1 --force"
SHARD = "{i}/s-00002-of-00003.gguf"


@dataclass(frozen=True)
class Case:
    line: str  # {i} is the folder of the inputs, and {o} that of the outputs
    inputs: str = "m.gguf"  # a pattern for those that change
    old: str = ""  # the command that made the earlier outputs, from a third version, if it is not `line`
    first: str = ""  # a command to run before
    runs_a_model: bool = False


CASES = {
    "quantize": Case(QUANTIZE),
    "quantize-imatrix": Case(f"{QUANTIZE} --imatrix {{i}}/imatrix.gguf", "imatrix.gguf"),
    "quantize-feedback": Case(f"{QUANTIZE} --calibration {{i}}/cov.gguf", "cov.gguf"),
    "quantize-calibrating": Case(f"{QUANTIZE} --calibration {{i}}/text.txt {RUN}", runs_a_model=True),
    "quantize-target": Case("quantize {i}/m.gguf {o}/q.gguf --target-bpw 8 --threads 1 --force"),
    "quantize-resume": Case(f"{QUANTIZE} --resume"),
    "quantize-shards": Case(f"quantize {SHARD} {{o}}/q Q4_0 --keep-split --threads 1 --force", "s-*"),
    "quantize-part": Case(f"{QUANTIZE} --part 2/2", old=QUANTIZE, first=f"{QUANTIZE} --part 1/2"),
    "convert": Case("convert {i}/hf {o}/c Q8_0 --split-max-tensors 6 --threads 1 --force", "hf/*"),
    "edit": Case("edit {i}/m.gguf {o}/e.gguf --set general.name=Another --force"),
    "split": Case("split {i}/m.gguf {o}/s --max-tensors 4 --force"),
    "split-anew": Case(
        f"split {SHARD} {{o}}/s --max-tensors 6 --force", "s-*", "split {i}/m.gguf {o}/s --max-tensors 4"
    ),
    "merge": Case(f"merge {SHARD} {{o}}/m.gguf --force", "s-*"),
    "calibrate": Case(
        f"calibrate {{i}}/m.gguf {{i}}/text.txt {{o}}/i.gguf {RUN} --threads 1 --force", runs_a_model=True
    ),
    "calibrate-text": Case(
        f"calibrate {{i}}/m.gguf {{i}}/text.txt {{o}}/i.gguf {RUN} --threads 1 --force", "text.txt", runs_a_model=True
    ),
    "hash": Case("hash {i}/m.gguf --manifest {o}/sums --threads 1 --force"),
    "report": Case(f"report {SHARD} {{o}}/r.html --threads 1 --force", "s-*"),
}
depth = pytest.mark.parametrize("every_step", [False, pytest.param(True, marks=pytest.mark.full)], ids=["some", "all"])


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    folders = [tmp_path_factory.mktemp("version") for _ in range(3)]
    for seed, folder in enumerate(folders):
        model = make_model(replace(TINY, seed=seed))
        model.write(folder / "m.gguf")
        write_shards(model.split(3), folder / "s")
        make_imatrix(model, seed).write(folder / "imatrix.gguf")
        calibration = with_covariance(make_imatrix(model, seed))
        calibration.keys = [key for key in calibration.keys if ".sample." not in key.name]
        calibration.write(folder / "cov.gguf")
        random_text(folder / "text.txt", 80, seed)
        sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
        checkpoint = make_checkpoint(**sizes, rms_norm_eps=(seed + 1) * 1e-5)
        for weights in checkpoint.tensors.values():
            weights ^= seed
        checkpoint.write(folder / "hf", shards=2)
    return folders


def files_in(folder, pattern="**/*"):
    return {path.relative_to(folder): path.read_bytes() for path in folder.glob(pattern) if path.is_file()}


def fill(folder, files):
    """Makes a folder hold just those files. They are dated long ago, so that any clock shows the next write."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for name, raw in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(raw)
        os.utime(folder / name, (1e9, 1e9))


def overwrite(path, raw):
    """As dd conv=notrunc does."""
    with path.open("r+b" if path.exists() else "wb") as file:
        file.write(raw)
        file.truncate()


def rename_over(path, raw):
    """As a download does."""
    path.with_name("download").write_bytes(raw)
    path.with_name("download").replace(path)


def published(files):
    return {name: raw for name, raw in files.items() if "ggufkit-" not in str(name)}


def choose(steps, every_step):
    """Numbers of steps, from 1. The last are those in which files take their names."""
    numbers = list(range(1, len(steps) + 1))
    if every_step or len(numbers) <= 2 * SAMPLE:
        return numbers
    rng = random.Random(0)
    return sorted({*rng.sample(numbers, SAMPLE), *rng.sample(numbers[-3 * SAMPLE :], SAMPLE // 2)})


class Trial:
    def __init__(self, interrupter, folder, versions, case):
        self.interrupter, self.ggufkit, self.case = interrupter, interrupter.ggufkit, case
        self.inputs, self.other, self.outputs = folder / "in", folder / "other", folder / "out"
        self.original = files_in(versions[0])
        self.changes = files_in(versions[1], case.inputs)
        self.old = self.make(files_in(versions[2]), case.old or case.line)
        self.changed = self.make(self.original | self.changes, case.first, case.line)
        self.wanted = self.make(self.original, case.first, case.line)
        assert self.old != self.wanted != self.changed
        self.args = self.words(case.line)
        self.reset()
        inodes = {(self.inputs / name).stat().st_ino for name in self.changes}
        self.steps = interrupter.steps(*self.args, reads=1)
        self.reads = [n for n, (call, inode) in enumerate(self.steps, 1) if call == "read" and inode in inodes]

    def words(self, line, inputs=None):
        return line.format(i=inputs or self.inputs, o=self.outputs).split()

    def make(self, inputs, *lines):
        fill(self.inputs, inputs)
        fill(self.outputs, {})
        for line in filter(None, lines):
            self.ggufkit(*self.words(line))
        return files_in(self.outputs)

    def reset(self):
        fill(self.inputs, self.original)
        fill(self.outputs, self.old)
        if self.case.first:
            self.ggufkit(*self.words(self.case.first))

    def disturbed(self, step, disturb):
        self.reset()
        return self.interrupter.disturbed(step, disturb, *self.args, reads=1)


@pytest.fixture(params=CASES)
def trial(request, interrupter, tmp_path, versions):
    if CASES[request.param].runs_a_model:
        request.getfixturevalue("peer")
    return Trial(interrupter, tmp_path, versions, CASES[request.param])


@depth
def test_an_input_changes(trial, every_step):
    n_failed = 0
    for step in choose(trial.steps, every_step):
        for change in (overwrite, rename_over) if every_step else [(overwrite, rename_over)[step % 2]]:

            def change_all(change=change):
                for name, raw in trial.changes.items():
                    change(trial.inputs / name, raw)

            result = trial.disturbed(step, change_all)
            outputs = published(files_in(trial.outputs))
            assert files_in(trial.inputs) == trial.original | trial.changes
            if result.returncode == 0:
                assert outputs in (trial.wanted, trial.changed), (step, change)
                is_reading = (
                    trial.reads and trial.reads[1] < step <= trial.reads[-1]
                )  # the first may only look at its kind
                assert not is_reading or "--resume" in trial.args, (step, change)  # whose saves shift the steps
            else:
                assert (result.returncode, outputs) == (2, trial.old), (step, change, result.stderr)
                assert str(trial.inputs) in result.stderr
                n_failed += 1
    assert n_failed > 0


@depth
def test_a_second_writer_runs(trial, every_step):
    fill(trial.other, trial.original | trial.changes)
    second = trial.words(trial.case.line.replace(" --part 2/2", ""), trial.other)
    trial.ggufkit(*second)
    theirs = files_in(trial.outputs)  # a report or a manifest may name its input
    for step in choose(trial.steps, every_step):
        results = []
        results.append(trial.disturbed(step, lambda runs=results: runs.append(trial.ggufkit(*second, status=None))))
        winners = [outputs for outputs, run in zip([theirs, trial.wanted], results, strict=True) if run.returncode == 0]
        assert published(files_in(trial.outputs)) in winners, (step, [run.stderr for run in results])
        assert {run.returncode for run in results} <= {0, 2}


@depth
def test_the_run_is_killed(trial, every_step):
    steps = [step for step in trial.steps if step[0] != "read"]
    for step in choose(steps, every_step):
        trial.reset()
        trial.ggufkit(*trial.args, status=None, env=trial.interrupter.env(at=step, action="kill"))
        left = files_in(trial.outputs)
        assert any(set(whole.values()) <= set(left.values()) for whole in (trial.old, trial.wanted)), step
        for whole in trial.old, trial.wanted:  # a model opens by its first shard
            if left.get(min(whole)) == whole[min(whole)] and "-of-" in str(min(whole)) and trial.case.old == "":
                assert whole.items() <= left.items(), step
        for line in filter(None, [trial.case.line, trial.case.first]):
            trial.ggufkit(*trial.words(line))
        left = files_in(trial.outputs)
        assert published(left) == trial.wanted, step
        assert trial.case.first or [name for name in left if ".ggufkit-" in name.name] == [], step


@depth
@pytest.mark.parametrize("case", ["quantize-resume", "split"])
def test_someone_removes_a_working_file(interrupter, tmp_path, versions, case, every_step):
    """They take the run for dead, and a second run then gives its own file that name."""
    trial = Trial(interrupter, tmp_path, versions, CASES[case])

    def replace_one():
        for path in sorted(trial.outputs.glob("*.ggufkit-partial")):
            rename_over(path, b"another run's")
        for path in sorted(trial.outputs.glob("*.ggufkit-new"))[-1:]:
            path.unlink()

    for step in choose(trial.steps, every_step):
        result = trial.disturbed(step, replace_one)
        outputs = published(files_in(trial.outputs))
        is_in_the_last_call = trial.steps[step - 1][0] in ("link", "rename") and case == "quantize-resume"
        if result.returncode == 0:
            assert outputs == trial.wanted or is_in_the_last_call, step
        else:
            assert outputs == trial.old or min(trial.old) not in outputs, step


# ---- Sets of shards ----


@pytest.fixture
def split(interrupter, tmp_path, versions):
    return Trial(interrupter, tmp_path, versions, CASES["split"])


@pytest.mark.parametrize("action", ["kill", "full"])
def test_even_a_run_that_is_refused_puts_a_set_in_order(split, action):
    seen = []
    for step in range(1, sum(call != "read" for call, _ in split.steps) + 1):
        split.reset()
        split.interrupter.at(step, action, *split.args)
        assert "exists" in split.ggufkit(*split.args[:-1], status=2).stderr
        seen.append([split.old, split.wanted].index(files_in(split.outputs)))
    assert (seen == sorted(seen), set(seen)) == (True, {0, 1})


def test_a_set_that_has_lost_a_new_shard_is_not_finished(split):
    calls = [call for call, _ in split.steps if call != "read"]
    split.reset()
    split.interrupter.at(calls.index("unlink") + 1, "kill", *split.args)
    sorted(split.outputs.glob("*.ggufkit-new"))[1].unlink()
    split.ggufkit(*split.args[:-1], status=2)
    assert files_in(split.outputs) == split.old


def test_putting_a_set_in_order_replaces_no_newer_file(split):
    calls = [call for call, _ in split.steps if call != "read"]
    split.reset()
    split.interrupter.at(calls.index("rename") + 1, "kill", *split.args)
    newer = split.outputs / max(split.old)
    assert "repeat that command" in split.ggufkit("inspect", newer, status=2).stderr
    while newer.stat().st_ctime_ns <= max(path.stat().st_ctime_ns for path in split.outputs.glob("*-new")):
        rename_over(newer, b"newer")
    assert "newer than" in split.ggufkit(*split.args[:-1], status=2).stderr
    assert newer.read_bytes() == b"newer"
    split.ggufkit(*split.args)
    assert files_in(split.outputs) == split.wanted


# ---- Commands that change or delete their input ----

EDITS = {"patch": "tokenizer.ggml.eos_token_id=1", "replace": "general.name=Another"}


@pytest.mark.parametrize("change", [overwrite, rename_over])
@pytest.mark.parametrize("method", EDITS)
def test_an_edit_replaces_no_file_that_it_did_not_read(ggufkit, interrupter, tmp_path, versions, method, change):
    folder, name = tmp_path / "in", Path("m.gguf")
    args = ["edit", folder / name, "--in-place", "--set", EDITS[method]]
    old, new = (files_in(version, "m.gguf") for version in versions[:2])
    fill(folder, new)
    steps, edited = interrupter.steps(*args, reads=1), files_in(folder)
    for step in range(1, len(steps) + 1):
        fill(folder, old)
        interrupter.disturbed(step, lambda: change(folder / name, new[name]), *args, reads=1)
        # Nothing can come between the last look and the one write of a patch but a writer that is inside the same file.
        is_patched = (method, change, steps[step - 1][0]) == ("patch", overwrite, "write")
        assert files_in(folder) == (edited if is_patched else new), step


@pytest.mark.parametrize("method", EDITS)
def test_two_edits_both_hold_or_one_fails(ggufkit, interrupter, tmp_path, versions, method):
    folder = tmp_path / "in"
    lines = [["edit", folder / "m.gguf", "--in-place", "--set", edit] for edit in (EDITS[method], "a.b=u8:1")]
    wanted = {}
    for done in [0], [1], [0, 1]:
        fill(folder, files_in(versions[0], "m.gguf"))
        for number in done:
            ggufkit(*lines[number])
        wanted[0 in done, 1 in done] = contents(folder)
    fill(folder, files_in(versions[0], "m.gguf"))
    for step in range(1, len(interrupter.steps(*lines[0], reads=1)) + 1):
        fill(folder, files_in(versions[0], "m.gguf"))
        runs = []
        first = interrupter.disturbed(
            step, lambda runs=runs: runs.append(ggufkit(*lines[1], status=None)), *lines[0], reads=1
        )
        assert contents(folder) == wanted[first.returncode == 0, runs[0].returncode == 0], step


@depth
@pytest.mark.parametrize("change", [overwrite, rename_over])
def test_a_merge_deletes_no_shard_that_it_did_not_copy(interrupter, tmp_path, versions, change, every_step):
    folder = tmp_path / "in"
    args = ["merge", folder / "s-00001-of-00003.gguf", folder / "m.gguf", "--delete-shards"]
    old, new = (files_in(version, "s-*") for version in versions[:2])
    fill(folder, old)
    for step in choose(interrupter.steps(*args, reads=1), every_step):
        fill(folder, old)
        interrupter.disturbed(step, lambda: [change(folder / name, raw) for name, raw in new.items()], *args, reads=1)
        assert published(files_in(folder)) in (new, new | files_in(versions[0], "m.gguf")), step


@depth
def test_two_merges_of_one_set_lose_nothing(ggufkit, interrupter, tmp_path, versions, every_step):
    folder = tmp_path / "in"
    args = ["merge", folder / "s-00001-of-00003.gguf", folder / "m.gguf", "--delete-shards"]
    fill(folder, files_in(versions[0], "s-*"))
    for step in choose(interrupter.steps(*args, reads=1), every_step):
        fill(folder, files_in(versions[0], "s-*"))
        interrupter.disturbed(step, lambda: ggufkit(*args, status=None), *args, reads=1)
        assert files_in(folder) == files_in(versions[0], "m.gguf"), step


# ---- What is no change ----


@pytest.mark.parametrize(
    "touch",
    [lambda path: path.chmod(0o400), lambda path: os.link(path, path.with_name("link")), Path.unlink],
    ids=["chmod", "link", "unlink"],
)
def test_a_run_goes_on_if_the_bytes_of_its_input_stay(interrupter, tmp_path, versions, touch):
    trial = Trial(interrupter, tmp_path, versions, CASES["quantize"])
    result = trial.disturbed(trial.reads[-2], lambda: touch(trial.inputs / "m.gguf"))
    assert (result.returncode, files_in(trial.outputs)) == (0, trial.wanted)


def test_a_writer_that_puts_the_time_back_is_noticed(interrupter, tmp_path, versions):
    trial = Trial(interrupter, tmp_path, versions, CASES["quantize"])
    path = trial.inputs / "m.gguf"

    def copy_with_times():
        before = path.stat().st_ctime_ns
        while path.stat().st_ctime_ns == before:
            overwrite(path, trial.changes[Path("m.gguf")])
            os.utime(path, (1e9, 1e9))

    result = trial.disturbed(trial.reads[-2], copy_with_times)
    assert (result.returncode, "was changed while" in result.stderr) == (2, True)

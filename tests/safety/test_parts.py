"""--part: separate processes that fill one output. The judge is always the same request in a single run."""

import gzip
import math
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.checkpoints import make_checkpoint
from support.container import Gguf, Tensor
from support.interruptions import restore
from support.models import Llama, make_imatrix, make_model
from support.outputs import contents, refuses

PAGE = 64 << 10
SHARDS = ["Q8_0,Q4_0", "--split-max-tensors", 12]


class Job:
    def __init__(self, ggufkit, folder, *request, source=None, count=3):
        self.ggufkit, self.folder, self.count, self.source = ggufkit, folder, count, source or make_model(Llama())
        self.outputs = folder / "outputs"
        self.outputs.mkdir()
        self.model = self.source.write(folder / "in.gguf")
        self.command, self.request = "quantize", list(request or ["Q8_0"])

    def args(self, part, *options):
        return [self.model, self.outputs / "{type}.gguf", *self.request, "--part", f"{part}/{self.count}", *options]

    def line(self, part, *options):
        return [self.command, *self.args(part, "--threads", 1, *options)]

    def run(self, part, *options):
        return self.ggufkit.json(self.command, *self.args(part, *options))

    def refuses(self, part, *words, options=()):
        refuses(self.ggufkit, self.outputs, self.args(part, *options), *words)

    def single(self):
        folder = self.folder / "single"
        folder.mkdir(exist_ok=True)
        self.ggufkit(self.command, self.model, folder / "{type}.gguf", *self.request, "--force")
        return {self.outputs / path.name: raw for path, raw in contents(folder).items()}

    def assert_done(self, expected=None):
        expected = expected or self.single()
        assert set(self.outputs.iterdir()) == set(expected)
        assert contents(self.outputs) == expected

    def draft(self):
        return next(path for path in self.outputs.iterdir() if re.search("-[0-9a-f]{16}$", path.name))

    def entry(self, name):
        return next(self.outputs.glob(f"*.ggufkit-parts/*.{name}"))

    def restore(self, files):
        restore(self.outputs, {})
        for path, raw in files.items():
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(raw)


@pytest.fixture
def job(ggufkit, tmp_path):
    return Job(ggufkit, tmp_path)


def flip(path, offset):
    raw = bytearray(path.read_bytes())
    raw[offset] ^= 1
    path.write_bytes(raw)


def matrices(*shapes):
    rng = np.random.default_rng(0)
    tensors = [Tensor.of(f"blk.{i}.ffn_up.weight", rng.normal(size=shape)) for i, shape in enumerate(shapes)]
    return Gguf(make_model(Llama()).keys, tensors)


@pytest.mark.parametrize(
    ("request_", "order"),
    [
        (["Q4_K_M"], [1]),
        (["Q4_K_M", "--resume"], [3, 1, 4, 2]),
        ([*SHARDS, "--metadata-shard"], [2, 3, 1]),
        (["Q8_0"], range(30, 0, -1)),  # more than there are tiles
    ],
)
def test_parts_in_any_order_give_the_bytes_of_one_run(ggufkit, tmp_path, request_, order):
    job = Job(ggufkit, tmp_path, *request_, count=len(order))
    for done, part in enumerate(order, 1):
        assert not any(raw.startswith(b"GGUF") for raw in contents(job.outputs).values())
        assert not list(job.outputs.glob("*.gguf"))
        report = job.run(part)
        assert (report["part"], report["parts"], report["awaited"]) == (part, len(order), sorted(order[done:]))
        assert report["published"] == report["published_here"] == (done == len(order))
    job.assert_done()


def test_experts_with_importance_and_gzip(ggufkit, tmp_path):
    source = make_model(Llama(experts=3, layers=1))
    imatrix = make_imatrix(source).write(tmp_path / "imatrix.gguf")
    job = Job(ggufkit, tmp_path, "Q4_K_M", "--imatrix", imatrix, source=source, count=4)
    expected = job.single()
    job.run(3), job.run(2)
    job.model = tmp_path / "in.gguf.gz"
    job.model.write_bytes(gzip.compress(source.pack(), 1))
    job.run(1), job.run(4)
    job.assert_done(expected)


def test_unlike_machines_choose_the_same_types_for_a_size_target(ggufkit, tmp_path):
    source = make_model(Llama(layers=1))
    imatrix = make_imatrix(source).write(tmp_path / "imatrix.gguf")
    job = Job(ggufkit, tmp_path, "--imatrix", imatrix, "--target-bpw", 5, source=source)
    assert len({tensor["type"] for tensor in job.run(2, "--threads", 3)["tensors"]} - {"F32"}) > 1
    ggufkit(*job.line(3), env={"GGUFKIT_CPU": "avx2"})
    job.request[-1] = 6
    refuses(ggufkit, job.outputs, [job.model, job.draft().with_suffix(""), *job.args(1)[2:]], "other types or options")
    job.request[-1] = 5
    job.run(1)
    job.assert_done()


@pytest.mark.parametrize("backend", ["cpu", "fake_cuda"])
def test_a_tensor_is_shared_even_if_tiles_cut_its_rows(ggufkit, tmp_path, request, backend):
    env = {} if backend == "cpu" else request.getfixturevalue(backend).env
    job = Job(ggufkit, tmp_path, "Q8_0", "--no-check", source=matrices((48, 32768)))
    for part in 1, 2, 3:
        ggufkit(*job.line(part, "--backend", backend.removeprefix("fake_")), env=env)
        assert part == 3 or np.count_nonzero(np.fromfile(job.draft(), np.uint8)) > part * 400_000
    job.assert_done()


def test_convert(ggufkit, tmp_path):
    job = Job(ggufkit, tmp_path)
    job.command, job.model = "convert", make_checkpoint("mixtral").write(tmp_path / "checkpoint", shards=2)
    job.run(2), job.run(3), job.run(1)
    job.assert_done()


def test_shares_follow_time_and_touch_no_page_of_a_neighbour(ggufkit, tmp_path):
    """The first of four equal tensors has a type that is over three times as slow as the others together."""
    request = ["Q8_0", "--no-check", "--tensor-type", "blk.0=IQ3_S"]
    job = Job(ggufkit, tmp_path, *request, source=matrices(*[(1024, 1024)] * 4), count=2)
    slow = job.run(1)["tensors"][0]
    written = np.flatnonzero(np.fromfile(job.draft(), np.uint8))
    assert 0.35 < (written[-1] - slow["offset"]) / slow["bytes"] < 0.65
    assert -(written[-1] + 1) % PAGE < 8  # its last bytes may be zeros
    assert written[0] % PAGE < 8


def test_parts_at_once_publish_once_and_force_spares_their_work(ggufkit, tmp_path):
    job = Job(ggufkit, tmp_path, *SHARDS, count=6)
    expected = job.single()
    for _ in range(3):
        job.restore(dict.fromkeys(expected, b"old"))
        with ThreadPoolExecutor(6) as pool:
            reports = list(pool.map(lambda part: job.run(part, "--force"), range(1, 7)))
        assert sum(report["published_here"] for report in reports) == 1
        job.assert_done(expected)


def test_of_two_that_both_see_all_done_one_publishes(job, interrupter):
    job.run(1), job.run(2)
    before = contents(job.outputs)
    claim = [step for step, (call, _) in enumerate(interrupter.steps(*job.line(3)), 1) if call == "rename"][1]

    job.restore(before)
    with interrupter.paused(claim, *job.line(3)):
        assert job.run(1)["published_here"]
    job.assert_done()

    job.restore(before)
    with interrupter.paused(claim + 1, *job.line(3)):
        assert "part 3 is publishing" in job.ggufkit(*job.line(1)).stdout
        assert job.run(2, "--force")["awaited"] == [3]
        job.refuses(3, "another run is making part 3")
        refuses(job.ggufkit, job.outputs, [*job.args(1)[:3], "--force"], "part 3 of another run")
    job.assert_done()


@pytest.mark.parametrize(
    ("action", "request_", "last"),
    [
        ("kill", ["Q8_0"], False),
        ("kill", ["Q8_0"], True),
        ("kill", ["Q8_0", "--split-max-tensors", 7, "--force"], True),
        ("full", ["Q8_0"], True),
    ],
)
def test_a_part_that_is_stopped_at_any_step_is_run_again_alone(ggufkit, interrupter, tmp_path, action, request_, last):
    job = Job(ggufkit, tmp_path, *request_, source=make_model(Llama(layers=1, ffn=256)), count=2)
    expected = job.single()
    job.restore(dict.fromkeys(expected, b"old") if "--force" in request_ else {})
    if last:
        job.run(1)
    before = contents(job.outputs)
    for step in range(1, len(interrupter.steps(*job.line(2))) + 1):
        job.restore(before)
        result = interrupter.at(step, action, *job.line(2))
        assert action == "kill" or result.returncode == 0 or "No space left" in result.stderr
        assert all(raw in expected.values() for raw in contents(job.outputs).values() if raw.startswith(b"GGUF"))
        if result.returncode:
            assert job.run(2)["published"] == last, step
        if not last:
            job.run(1)
        job.assert_done(expected)


@pytest.mark.parametrize("harm", ["data", "receipt", "short", "lost"])
def test_damage_names_the_parts_to_run_again(job, harm):
    job.run(1), job.run(2)
    draft = job.draft()
    if harm == "data":
        flip(draft, draft.stat().st_size // 2)
    elif harm == "receipt":
        flip(job.entry("2.done"), 200)
    elif harm == "short":
        draft.write_bytes(draft.read_bytes()[: draft.stat().st_size // 2])
    else:
        draft.unlink()
    again = "parts 1-2" if harm == "lost" else "part 2"
    assert f"run {again} again" in job.ggufkit(*job.line(3), status=2).stderr
    assert not list(job.outputs.glob("*.gguf"))
    if harm == "lost":
        assert job.run(1)["awaited"] == [2]
    assert job.run(2)["published_here"]
    job.assert_done()


def test_a_finished_part_checks_its_work_and_mends_even_padding(ggufkit, interrupter, tmp_path):
    job = Job(ggufkit, tmp_path, "Q8_0", "--no-check", source=matrices((4001, 32), *[(1024, 256)] * 3), count=2)
    first = job.run(1)["tensors"][0]
    assert interrupter.steps(*job.line(1)) == []
    assert first["bytes"] % 32
    flip(job.draft(), first["offset"] + first["bytes"])
    assert "its earlier work is damaged" in job.run(1)["warnings"][-1]
    job.run(2)
    job.assert_done()


def test_a_part_that_comes_again_after_publication_changes_nothing(job):
    texts = [job.ggufkit(*job.line(part)).stdout.splitlines()[-2:] for part in (2, 1, 3, 2)]
    out = job.outputs / "Q8_0.gguf"
    assert texts[0][0].startswith(f"Finished part 2/3 of {out} in ")
    assert [text[1] for text in texts] == [
        "Not published yet: waiting for parts 1,3",
        "Not published yet: waiting for part 3",
        f"Verified every part, and published {out}",
        f"Already published: {out}",
    ]
    report = job.run(1)
    assert (report["published"], report["published_here"], report["awaited"]) == (True, False, [])
    job.assert_done()

    flip(out, out.stat().st_size // 2)
    job.refuses(2, "already exists")
    out.write_bytes(b"something else")
    job.refuses(1, "already exists")
    job.refuses(1, "already exists", options=["--dry-run"])


@pytest.mark.parametrize(
    "difference",
    ["other types or options", "another number of parts", "another input", "another importance", "another release"],
)
def test_a_part_of_another_job_is_refused_unless_forced(job, difference):
    imatrix = make_imatrix(job.source).write(job.folder / "imatrix.gguf")
    job.request = ["Q4_0", "--imatrix", imatrix]
    job.run(1)
    if "options" in difference:
        job.request += ["--effort", "fast"]
    elif "number" in difference:
        job.count = 2
    elif "input" in difference:
        make_model(Llama(seed=1)).write(job.model)
    elif "importance" in difference:
        flip(imatrix, -200)
    else:
        described = job.entry("job")
        flip(described, 16)  # the format's version
        described.rename(described.with_name(f"{1:016x}.0.job"))
    job.refuses(2, difference, "--force")
    job.refuses(2, difference, options=["--dry-run"])
    assert "discarding" in job.run(2, "--force")["warnings"][-1]
    for part in {1, job.count} - {2}:
        job.run(part, "--force")
    job.assert_done()


def test_a_weight_that_changed_under_a_finished_part_is_noticed(job):
    job.run(1), job.run(2)
    job.source.tensor("token_embd.weight").put((100, 7), 0.5)
    job.source.write(job.model)
    assert "part 1 read other weights" in job.ggufkit(*job.line(3), status=2).stderr
    assert job.run(1)["published_here"]
    job.assert_done()


def test_paths_and_inodes_may_differ_between_parts(job):
    job.run(1), job.run(3)
    job.model = shutil.copy(job.model, job.folder / "copy.gguf")
    job.outputs = shutil.copytree(job.outputs, job.folder / "elsewhere")
    job.run(2)
    job.assert_done()


def test_a_bad_weight_fails_its_part_and_only_the_publisher_warns_of_ranges(job):
    job.request = ["Q4_0", "--pure"]
    job.source = make_model(Llama(dtype="F32"))
    job.source.tensor("blk.0.attn_k.weight").put((1, 1), 1e9)
    job.source.tensor("blk.1.ffn_up.weight").put((9, 9), math.nan)
    job.source.write(job.model)
    assert [job.run(part)["warnings"] for part in (1, 2)] == [[], []]
    assert "not finite" in job.ggufkit(*job.line(3), status=2).stderr
    job.source.tensor("blk.1.ffn_up.weight").put((9, 9), 0)
    job.source.write(job.model)
    assert "saturate Q4_0" in job.run(3)["warnings"][0]
    job.assert_done()


def test_a_dry_run_says_how_the_job_stands(job):
    assert job.run(2, "--dry-run")["awaited"] == [1, 2, 3]
    assert not list(job.outputs.iterdir())
    job.run(1)
    before = contents(job.outputs)
    assert job.ggufkit(*job.line(2, "--dry-run")).stdout.endswith("waiting for parts 2-3\n")
    assert contents(job.outputs) == before


def test_whole_runs_and_parts_respect_each_others_work(job, interrupter):
    whole = job.args(1)[:3]
    job.run(1)
    refuses(job.ggufkit, job.outputs, whole, "--part left unfinished work")
    job.ggufkit("quantize", *whole, "--force")
    job.assert_done()

    job.restore({})
    line = ["quantize", *whole, "--resume", "--threads", 1]
    link = [step for step, (call, _) in enumerate(interrupter.steps(*line), 1) if call == "link"][-1]
    job.restore({})
    interrupter.at(link, "kill", *line)
    assert job.ggufkit.json(*line, "--dry-run")["resumed"] == 1
    refuses(job.ggufkit, job.outputs, [*line[1:], "--dry-run", "--effort", "best"], "cannot resume", "other types")
    job.refuses(1, "without --part left unfinished work")
    for part in 1, 2, 3:
        job.run(part, "--force")
    job.assert_done()


def test_too_many_parts_are_refused(job):
    job.count = 65536
    job.refuses(1, "at most 65535")


def test_vulkan_is_refused(job, lavapipe):
    args = job.args(1, "--backend", "vulkan")
    refuses(job.ggufkit, job.outputs, args, "--part", "vulkan does not promise", env=lavapipe.env)

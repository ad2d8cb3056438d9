"""Every command, with each of its allocations and calls on files failing in turn."""

import gzip
import os
import random
import re
import shlex
import shutil
from dataclasses import dataclass, replace

import pytest

from support.adapters import make_adapter
from support.checkpoints import make_checkpoint
from support.container import Array, Kind, write_shards
from support.embedders import write_examples
from support.faults import ALLOCATIONS, CAUSES, Injector
from support.measuring import random_text
from support.models import Llama, make_imatrix, make_model, pack_dat
from support.outputs import contents
from support.quantized import FORMATS, make_quantized
from support.seeds import with_covariance
from support.server import Reply, serve
from support.tokenizer_files import write_json, write_tokenizer

TINY = Llama(width=32, ffn=32, head_size=16, layers=1, vocab=260)
SAMPLE = 8 if os.environ.get("GGUFKIT_SANITIZED") else 20  # steps of each command


@dataclass(frozen=True)
class Case:
    line: str  # the inputs that it names are there, and those in `also`
    status: int = 0
    also: str = ""
    first: str = ""  # a command to run before
    stopped_by: str = ""  # or the same command, with its last such call failing
    then: str = ""  # a command that finishes the job
    several: bool = False  # of its outputs, some may be whole when another fails
    keeps_work: bool = False  # after a failure there may be files, from which the same command finishes
    own_calls: bool = False  # it loads a library whose allocations are not ours to answer for
    runs_a_model: bool = False
    is_offline: bool = False


SHARD = "s-00002-of-00002.gguf"
SHARDS = "s-00001-of-00002.gguf"
RESUME = "quantize a.gguf out.gguf Q8_0 --resume --threads 1"
PART = "quantize a.gguf out.gguf Q8_0 --threads 1 --part"
RUN = "--context 32 --chunks 1 --threads 1"
CASES = {
    "inspect": Case("inspect a.gguf"),
    "inspect-json": Case(f"inspect {SHARD} --json", also=SHARDS),
    "check": Case("check a.gguf.gz b.gguf --deep --threads 2 --policy policy.txt --format sarif", 1),
    "check-junit": Case(f"check {SHARD} cut.gguf --format junit", 1),
    "check-text": Case("check b.gguf cut.gguf", 1),
    "layout": Case("layout a.gguf"),
    "layout-view": Case("layout --shape 8,48 --view narrow(1,0,16).transpose(0,1) --json"),
    "place": Case("place a.gguf --device CUDA0=1G --device CUDA1=1G -ot attn_q=CPU -c 256 --tensors"),
    "place-fit": Case("place a.gguf --device CUDA0=1G --device CUDA1=1G -sm tensor --fit --json"),
    "diff": Case("diff a.gguf b.gguf --threads 2", 1),
    "diff-json": Case("diff a.gguf.gz b.gguf --json --threads 1", 1),
    "hash": Case(f"hash {SHARD} --manifest old.gguf --force --threads 2", also=SHARDS),
    "hash-sha256": Case("hash a.gguf --sha256 --json --threads 1", own_calls=True),
    "hash-verify": Case("hash a.gguf --verify sums --threads 1", first="hash a.gguf --manifest sums"),
    "edit": Case(
        "edit a.gguf old.gguf --force --set-file tokenizer.chat_template=chat.jinja --set 'a.b=i32[]:1,2' "
        """--set 'general.tags=string[]:["fourteen bytes","a tag that is longer than thirty-two bytes"]' """
        "--set tokenizer.ggml.tokens[259]=x --rename-key a.*=b.* --delete general.name --align 64 --json"
    ),
    "edit-utf-16": Case("edit a.gguf out.gguf --set-file general.description=wide.txt", own_calls=True),
    "edit-patch": Case("edit a.gguf --in-place --set tokenizer.ggml.eos_token_id=1"),
    "edit-replace": Case("edit a.gguf --in-place --set general.name=Another"),
    "split": Case("split a.gguf out --max-tensors 6", several=True),
    "split-over": Case("split a.gguf s --max-tensors 4 --force", also=f"{SHARD} {SHARDS}", several=True),
    "split-again": Case("split b.gguf s --max-tensors 6 --force", also=f"{SHARD} {SHARDS}", several=True),
    "merge": Case(f"merge {SHARD} out.gguf", also=SHARDS),
    "merge-delete": Case(f"merge {SHARD} out.gguf --delete-shards", also=SHARDS, keeps_work=True),
    "merge-resumed": Case(f"merge {SHARD} out.gguf --delete-shards", also=SHARDS, stopped_by="pwrite", keeps_work=True),
    "quantize": Case("quantize a.gguf old.gguf Q4_0 --force --imatrix imatrix.gguf --recipe recipe.txt --threads 2"),
    "quantize-several": Case(
        "quantize a.gguf.gz {type}.gguf Q8_0,Q5_1 --imatrix imatrix.dat --threads 1 --json", several=True
    ),
    "quantize-recipes": Case("quantize a.gguf out.gguf Q8_0 --recipe b.gguf.gz --dry-run --save-recipe out.txt"),
    "quantize-resume": Case(RESUME, keeps_work=True),
    "quantize-resumed": Case(RESUME, stopped_by="pwrite", keeps_work=True),
    "quantize-target": Case("quantize a.gguf out.gguf --target-bpw 8 --imatrix imatrix.gguf --threads 1"),
    "quantize-feedback": Case("quantize a.gguf out.gguf Q4_0 --calibration cov.gguf --threads 1", own_calls=True),
    "quantize-calibrating": Case(
        f"quantize a.gguf out.gguf Q4_0 --calibration text.txt {RUN}", own_calls=True, runs_a_model=True
    ),
    "part-first": Case(f"{PART} 1/2", then=f"{PART} 2/2", keeps_work=True),
    "part-last": Case(f"{PART} 2/2", first=f"{PART} 1/2", keeps_work=True),
    "onto-the-input": Case("quantize a.gguf ./a.gguf Q8_0 --force", 2),
    "onto-the-imatrix": Case("quantize a.gguf imatrix.gguf Q8_0 --imatrix imatrix.gguf --force", 2),
    "onto-an-output": Case("quantize a.gguf old.gguf Q8_0", 2),
    "report": Case("report b.gguf out.html --base a.gguf --device CUDA0=1G -c 256 --threads 1"),
    "calibrate": Case(f"calibrate a.gguf text.txt out.gguf --covariance {RUN}", own_calls=True, runs_a_model=True),
    "eval": Case(f"eval a.gguf b.gguf text.txt --json {RUN}", own_calls=True, runs_a_model=True),
    "url": Case("hash {url}/a.gguf --threads 1", own_calls=True),
    "hub": Case("convert hf://owner/gpt2 out.gguf --threads 1", own_calls=True),
    "hub-cache": Case("inspect hf://owner/cached", is_offline=True, own_calls=True),
    "convert": Case("convert llama out.gguf Q8_0 --threads 1 --set-config rope_theta=9 --skip-tensor extra"),
    "convert-pieces": Case("convert pieces out.gguf --threads 1"),
    "convert-gptq": Case("convert gptq out.gguf --threads 1"),
    "convert-nvfp4": Case("convert nvfp4 out.gguf --threads 1"),
    "convert-adapter": Case("convert lora out.gguf --base gpt2 --threads 1"),
    "convert-merged": Case("convert gpt2 out.gguf --lora lora --threads 1"),
    "convert-gpt2": Case("convert gpt2 out.gguf --threads 1"),
    "convert-embedder": Case("convert embedder out.gguf --threads 1 --set-config novel=null"),
    "convert-reranker": Case("convert Qwen3-Reranker out.gguf --threads 1"),
    "backends": Case("backends --json", own_calls=True),
}


@pytest.fixture(scope="module")
def injector(ggufkit, tmp_path_factory):
    return Injector.build(ggufkit, tmp_path_factory.mktemp("shim"))


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    model, other = make_model(TINY), make_model(replace(TINY, seed=1))
    other.set("general.tags", Kind.ARRAY, Array(Kind.STRING, [b"\xff"])).set("llama.context_length", Kind.U32, 64)
    write_shards(model.split(2), folder / "s")
    files = {"a.gguf": model.pack(), "b.gguf": other.pack(), "cut.gguf": model.pack()[:-100], "old.gguf": b"old"}
    files |= {f"{name}.gz": gzip.compress(files[name]) for name in ("a.gguf", "b.gguf")}
    files |= {"imatrix.gguf": make_imatrix(model).pack(), "imatrix.dat": pack_dat(make_imatrix(model))}
    files["cov.gguf"] = with_covariance(make_imatrix(model)).pack()
    files |= {"policy.txt": b"version = 1\nrequired-keys = a, b\n", "recipe.txt": b"attn_[qk]=q8_0\nidle=f16\n"}
    for name, raw in (files | {"chat.jinja": b"{{ a }}", "wide.txt": "a".encode("utf-16")}).items():
        (folder / name).write_bytes(raw)
    cached = {"refs/main": b"a" * 40, f"snapshots/{'a' * 40}/a.gguf": files["a.gguf"]}
    for name, raw in cached.items():
        path = folder / "hf-home/hub/models--owner--cached" / name
        path.parent.mkdir(parents=True)
        path.write_bytes(raw)
    random_text(folder / "text.txt", 80)

    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
    llama = make_checkpoint(**sizes)
    llama.tensors["extra"] = llama.tensors["model.norm.weight"]
    write_tokenizer(llama.write(folder / "llama", shards=2), "llama-bpe", 264)
    write_json(folder / "llama" / "generation_config.json", {"eos_token_id": [2, 3], "top_k": 20})
    make_checkpoint("mixtral", vocab_size=384, num_local_experts=2, **sizes).write(folder / "pieces")
    make_checkpoint("gpt2", n_embd=32, n_layer=1).write(folder / "gpt2")
    make_adapter(make_checkpoint("gpt2", n_embd=32, n_layer=1), "c_attn", rank_pattern={"c_attn": 2}).write(
        folder / "lora"
    )
    (folder / "lora/README.md").write_text("---\nlicense: mit\ntags: [a]\n---\n")
    for name, form in ("gptq", "gptq-v2-zeros"), ("nvfp4", "nvfp4-weights-only"):
        make_quantized(FORMATS[form])[0].write(folder / name)
    for name, kind, size in ("pieces", "sentencepiece", 384), ("gpt2", "vocab-merges", 264):
        (folder / name / "tokenizer.json").unlink()
        write_tokenizer(folder / name, kind, size)
    (folder / "pieces" / "additional_chat_templates").mkdir()
    (folder / "pieces" / "additional_chat_templates" / "tools.jinja").write_text("{{ b }}")
    write_examples(folder)
    return folder


@pytest.fixture(scope="module")
def server(inputs):
    """Serves the inputs, and as a hub the checkpoint gpt2."""
    with serve(inputs) as made:
        made.script = lambda request: Reply(
            file=inputs / re.sub(r"^/(owner/(gpt2)/resolve/\w+)?", r"./\2", request.path)
        )
        yield made


class Trial:
    """A command, and what it does when nothing fails."""

    def __init__(self, injector, server, folder, case):
        self.injector, self.folder, self.case = injector, folder, case
        self.env = server.env(HF_HUB_OFFLINE=str(int(case.is_offline)))
        self.args = shlex.split(case.line.replace("{url}", server.url))
        for path in server.folder.iterdir():
            if path.name in f"{case.line} {case.also}".replace("=", " ").split():
                (shutil.copytree if path.is_dir() else shutil.copy)(path, folder / path.name)
        if case.first:
            injector.ggufkit(*shlex.split(case.first), cwd=folder)
        self.before = contents(folder)
        if case.stopped_by:
            last = max(n for n, step in enumerate(self.run().steps, 1) if step.startswith(case.stopped_by))
            self.restore()
            assert self.run(at=last).result.returncode == 2
            self.before = contents(folder)
            assert self.before != without_work(self.before)
        self.sound = self.run()
        self.after = contents(folder)
        self.end = self.finish()
        assert (self.sound.result.returncode, self.sound.leaks) == (case.status, []), self.sound.result.stderr

    def run(self, **settings):
        return self.injector.run(self.folder, self.args, self.env, own=self.case.own_calls, **settings)

    def restore(self):
        files = contents(self.folder)
        for path in files.keys() - self.before.keys():
            path.unlink()
        for path, raw in self.before.items() - files.items():
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(raw)
        for path in self.folder.glob("*/"):
            if path.is_dir() and not any(path.iterdir()):
                path.rmdir()

    def sample(self):
        """Steps from as many places in the program as can be."""
        places = {}
        for number, step in random.Random(0).sample(list(enumerate(self.sound.steps, 1)), len(self.sound.steps)):
            places.setdefault(step, number)
        return list(places.values())[: SAMPLE // (4 if self.case.own_calls else 1)]

    def finish(self):
        """The files that the whole job makes."""
        if self.case.then:
            self.injector.ggufkit(*shlex.split(self.case.then), cwd=self.folder, status=None)
        return without_work(contents(self.folder))

    def fault_in_message(self, result):
        has_cause = CAUSES.search(result.stderr + result.stdout)
        if result.returncode == 2:
            return not has_cause and result.stderr != self.sound.result.stderr and "the error hides its cause"
        return not has_cause and stable(result.stdout) != stable(self.sound.result.stdout) and "other results"

    def fault_in_files(self, failed, could_not_remove):
        found = contents(self.folder)
        files, before, after = (without_work(state).items() for state in (found, self.before, self.after))
        may_leave_work = self.case.keeps_work or could_not_remove or (failed and self.case.several)
        if not may_leave_work and any(raw for _, raw in found.items() - files):
            return "a working file is left"
        if not failed:
            is_sound = files == after or (could_not_remove and after <= files <= before | after)
        elif self.case.several or self.case.keeps_work:
            is_sound = before & after <= files <= before | after
            if self.folder / SHARDS in found and self.folder / SHARDS in self.after:  # no mixture may open as a model
                is_sound &= files <= before or files <= after
        else:
            is_sound = files in (before, after)
        if not is_sound:
            return f"files {sorted(path.name for path, _ in files ^ before)} changed"
        if self.case.keeps_work and found not in (self.before, self.after):
            again = self.run().result if failed else self.sound.result
            return (again.returncode, self.finish()) != (0, self.end) and f"it does not finish: {again.stderr}"
        return None

    def fault_at(self, step, lasting):
        """What is wrong with how the command ends if that step fails, or None."""
        self.restore()
        run = self.run(at=step, lasting=lasting)
        status = run.result.returncode
        self.n_injected += len(run.steps)
        self.n_errors += status == 2
        could_not_remove = "".join(run.steps).startswith("unlink") or "an earlier set stays" in run.result.stderr
        fault = (
            (status not in (2, self.case.status) and f"exit status {status}")
            or "".join(run.leaks[:1])
            or self.fault_in_message(run.result)
            or self.fault_in_files(status == 2, could_not_remove)
        )
        return fault and f"step {step}{' on' * lasting} {run.steps}: {fault}: {status} {run.result.stderr[-300:]!r}"

    def check(self, steps):
        self.n_injected = self.n_errors = 0
        runs = [(step, False) for step in steps]
        allocations = [step for step in steps if self.sound.steps[step - 1].startswith(ALLOCATIONS)]
        runs += [(step, True) for step in allocations[::4]]
        faults = [fault for step, lasting in runs if (fault := self.fault_at(step, lasting))]
        assert not faults, "\n".join(faults)
        assert self.n_injected > 0


def without_work(files):
    return {path: raw for path, raw in files.items() if "ggufkit-" not in f"{path.parent.name}/{path.name}"}


def stable(text):
    """Without the time that it took."""
    return re.sub(r'in [\d.]+ s|"(seconds|\w+_per_second)": [-+.\w]+', "", text)


@pytest.fixture(params=CASES)
def trial(request, injector, server, tmp_path):
    if CASES[request.param].runs_a_model:
        request.getfixturevalue("peer")
    return Trial(injector, server, tmp_path, CASES[request.param])


def test_some_steps_fail(trial):
    trial.check(trial.sample())


@pytest.mark.full
def test_each_step_fails(trial):
    print(f"{len(trial.sound.steps)} steps")
    trial.check(range(1, len(trial.sound.steps) + 1))
    assert trial.n_errors > 0


def test_a_checkpoint_whose_folder_cannot_be_listed_is_refused(injector, inputs, tmp_path):
    """The listing tells which files no output may replace."""
    args = ["convert", "gpt2", str(tmp_path / "out.gguf"), "--threads", "1", "--dry-run"]
    steps = injector.run(inputs, args, {}).steps
    last = max(number for number, step in enumerate(steps, 1) if step.startswith("readdir"))
    result = injector.run(inputs, args, {}, at=last).result
    assert (result.returncode, "gpt2: cannot list the folder" in result.stderr) == (2, True), result.stderr

"""`ggufkit hash`, against llama-gguf-hash and hashlib."""

import hashlib
import re
import resource
import struct
import uuid
from pathlib import Path

import numpy as np
import pytest

from support.container import F16, Array, Gguf, Hole, Kind, Tensor, write_shards
from support.outputs import contents, keys_in
from support.programs import Program

I8 = 24
CHUNK = 512 << 10  # the command reads this much at once, into a ring of eight
NAMESPACE = uuid.uuid5(uuid.NAMESPACE_URL, "en.wikipedia.org/wiki/Llama.cpp")


def model_of(sizes, seed=0):
    """Tensors of random bytes. `sizes` is a list, or has the names as its keys."""
    rng = np.random.default_rng(seed)
    sizes = sizes if isinstance(sizes, dict) else {f"t{i}": size for i, size in enumerate(sizes)}
    model = Gguf().set("general.architecture", Kind.STRING, "test").set("a.list", Kind.ARRAY, Array(Kind.U32, [1, 2]))
    model.tensors = [Tensor(name, I8, (size,), rng.integers(0, 256, size, np.uint8)) for name, size in sizes.items()]
    return model


@pytest.fixture
def model():
    return model_of([100, 64, 3000, 1, 33, 64])


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def their_manifest(peer, paths, *flags):
    with Path("theirs").open("wb") as file:
        for path in paths:
            peer("llama-gguf-hash", *flags, path, stdout=file)
    return "theirs"


def faults(ggufkit, path, manifest, *flags):
    """What does not match, as (verdict, the tensor or else the scope). The exit status must agree."""
    result = ggufkit.json("hash", path, "--verify", manifest, *flags, status=None)
    found = {(d["verdict"], d["tensor"] or d["scope"]) for d in result["digests"] if d["verdict"] != "matches"}
    assert result["verified"] == all(verdict == "unchecked" for verdict, _ in found)
    ggufkit("hash", path, "--verify", manifest, *flags, status=0 if result["verified"] else 1)
    return found


def split_at(model, cuts, prefix):
    shards = model.split(len(cuts) + 1)
    for shard, start, end in zip(shards, [0, *cuts], [*cuts, None], strict=True):
        shard.tensors = model.tensors[start:end]
    return write_shards(shards, Path(prefix))


# ---- Digests ----


@pytest.mark.parametrize("flags", ["", "--sha1", "--sha256", "--uuid", "--all --uuid", "--all --no-layer"])
def test_the_lines_are_llama_gguf_hashs(ggufkit, peer, model, flags):
    model.tensors.append(Tensor.of("matrix", np.arange(70.0).reshape(7, 10), F16))
    path = model.write(Path("m.gguf"))
    theirs = peer("llama-gguf-hash", *flags.split(), path).stdout
    assert ggufkit("hash", path, *flags.split(), "--no-metadata").stdout == theirs
    ours = ggufkit("hash", path, *flags.split()).stdout.splitlines()
    assert [line for line in ours if not line.startswith("meta1-")] == theirs.splitlines()
    assert ours[-1] == theirs.splitlines()[-1]


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_digests_are_right_wherever_tensors_meet_chunks(ggufkit, threads):
    model = model_of([0, 0, CHUNK, 0, CHUNK - 1, 1, 0, 5, 9 * CHUNK + 3, 7, CHUNK - 15, 0])
    shards = split_at(model, [0, 3, 3, 9], "m")
    data = [tensor.data.tobytes() for tensor in model.tensors]
    pieces = [*data, *(b"".join(data[start:end]) for start, end in [(0, 0), (0, 3), (3, 3), (3, 9), (9, 12), (0, 12)])]
    flags = ["--all", "--uuid", "--no-metadata", "--threads", threads]
    digests = ggufkit.json("hash", shards[2], *flags)["digests"]
    for name in "sha1", "sha256":
        expected = [hashlib.new(name, piece).hexdigest() for piece in pieces]
        assert [d["digest"] for d in digests if d["algorithm"] == name] == expected
    whole = uuid.UUID(bytes=hashlib.sha1(NAMESPACE.bytes + pieces[-1]).digest()[:16], version=5)
    assert digests[-1] == {
        "scope": "model",
        "algorithm": "uuid",
        "path": "m-*-of-00005.gguf",
        "tensor": None,
        "digest": str(whole),
    }


def test_the_metadata_digest_is_the_one_in_the_manual(ggufkit, model):
    path = model.set("a", Kind.F32, 0.5).set("z\u00e9", Kind.STRING, "x").write(Path("m.gguf"))
    keys = sorted(keys_in(path), key=lambda key: key[0].encode())
    data = struct.pack("<Q", len(keys)) + b"".join(encoding for _, encoding in keys)
    data += struct.pack("<Q", len(model.tensors))
    for tensor in model.tensors:
        data += struct.pack("<Q", len(tensor.name)) + tensor.name.encode()
        data += struct.pack("<I4Q", tensor.type_id, *tensor.shape, 1, 1, 1)
    assert f"meta1-sha256  {hashlib.sha256(data).hexdigest()}  m.gguf\n" in ggufkit("hash", path, "--sha256").stdout


def test_memory_does_not_grow_with_the_model(ggufkit):
    path = Gguf([], [Tensor("big", I8, (256 << 20,), Hole(256 << 20))]).write(Path("m.gguf"))
    Program(Path("time"))("--format=%M", "--output=peak", ggufkit.path, "hash", path)
    assert int(Path("peak").read_text()) < 64 << 10


def test_an_unknown_type_is_an_error(ggufkit, model):
    model.tensors[3].type_id = 137
    result = ggufkit("hash", model.write(Path("m.gguf")), status=2)
    assert "'t3'" in result.stderr
    assert "137" in result.stderr
    assert not result.stdout


# ---- Interchange ----


@pytest.mark.parametrize("flags", ["--xxh64", "--sha256", "--all --uuid", "--no-layer"])
@pytest.mark.parametrize("n_shards", [1, 3])
def test_llama_gguf_hash_checks_our_manifest(ggufkit, peer, model, flags, n_shards):
    def write():
        return write_shards(model.split(3), Path("m")) if n_shards > 1 else [model.write(Path("m.gguf"))]

    printed = ggufkit("hash", write()[-1], *flags.split(), "--manifest", "ours").stdout
    assert Path("ours").read_text() == printed
    for path in write():
        assert "Not Found" not in peer("llama-gguf-hash", "--check", "ours", *flags.split()[:1], path).stdout
    model.tensors[0].data[0] ^= 1
    peer("llama-gguf-hash", "--check", "ours", write()[0], status=1)


@pytest.mark.parametrize("flags", ["--all --uuid", "--no-layer", "--uuid"])
@pytest.mark.parametrize("cuts", [[], [0, 4]], ids=["single", "shards"])
@pytest.mark.parametrize("writer", ["ours", "theirs"])
def test_a_manifest_survives_renaming_splitting_and_merging(ggufkit, peer, model, flags, cuts, writer):
    paths = split_at(model, cuts, "old") if cuts else [model.write(Path("old.gguf"))]
    if writer == "ours":
        ggufkit("hash", paths[0], *flags.split(), "--manifest", writer)
    else:
        their_manifest(peer, paths, *flags.split())

    def forms():
        yield model.write(Path("new.bin")).resolve()
        for other_cuts in [0, 4], [1, 2], [3]:
            yield split_at(model, other_cuts, "new")[1]

    for path in forms():
        assert faults(ggufkit, path, writer) == set()
    model.tensors[4].data[5] ^= 1
    for path in forms():
        assert "FAILED" in ggufkit("hash", path, "--verify", writer, status=1).stdout
    model.tensors[4].data[5] ^= 1
    model.tensors += model_of({"more": 1}).tensors
    for path in forms():
        ggufkit("hash", path, "--verify", writer, status=1)


def test_a_manifest_survives_llama_gguf_split(ggufkit, peer, model):
    model.tensors.append(Tensor("column", I8, (4, 1, 1), np.arange(4, dtype=np.int8)))
    ggufkit("hash", model.write(Path("m.gguf")), "--manifest", "ours")
    peer("llama-gguf-split", "--split-max-tensors", 3, "m.gguf", "part")
    peer("llama-gguf-split", "--merge", "part-00001-of-00003.gguf", "merged.gguf")
    for path in "part-00002-of-00003.gguf", "merged.gguf":
        assert ggufkit("hash", path, "--verify", "ours").stdout == f"{path}: OK: 9 matching\n"


ODD_NAMES = [
    "a",
    "a:b",
    "b",
    ":",
    "two words",
    "ends ",
    "ends",
    "a\\n",
    "tab\t",
    "\x1b[2J",
    "\ufeffx\x1a",
    "é",
]


@pytest.mark.parametrize("path", ["m.gguf", "C:my model: 2.gguf", "x:b:y", "line\nbreak\x1b.gguf"])
def test_odd_names_pass_through_a_manifest(ggufkit, peer, path):
    model = model_of(dict.fromkeys(ODD_NAMES, 8))
    if "\n" not in path:
        assert faults(ggufkit, model.write(Path(path)), their_manifest(peer, [path])) == set()
    model = model_of(dict.fromkeys([*ODD_NAMES, b"\xe9", "a\n", "", "x\nxxh64  0123456789abcdef  m.gguf:y"], 8))
    printed = ggufkit("hash", model.write(Path(path)), "--manifest", "ours").stdout
    assert printed.count("\n") == len(model.tensors) + 2
    assert not re.search("[\0-\t\v-\x1f]", printed)
    assert faults(ggufkit, model.write(Path("moved.gguf")), "ours") == set()
    for name in "a\n", "a:b", "\x1b[2J":
        model.tensor(name).data[0] ^= 1
    found = faults(ggufkit, model.write(Path(path)), "ours")
    assert found == {("differs", name) for name in ("a\n", "a:b", "\x1b[2J", "model")}
    assert "\x1b" not in ggufkit("hash", path, "--verify", "ours", status=1).stdout


SAVED = {
    "bom-crlf": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "capitals": lambda text: re.sub(r"(?m)^\S+ +\S+", lambda start: start[0].upper(), text).encode(),
    "tabs": lambda text: re.sub(" +", "\t", text).encode(),
    "padded": lambda text: ("# release 3\n\n" + text.replace("\n", "  \n ")).encode(),
    "sorted": lambda text: "\n".join(sorted(text.splitlines())).encode(),
    "twice": lambda text: (text + text.replace("m.gguf", "./m.gguf")).encode(),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_manifest_is_read_as_people_save_it(ggufkit, model, way):
    Path("saved").write_bytes(SAVED[way](ggufkit("hash", model.write(Path("m.gguf")), "--all", "--uuid").stdout))
    result = ggufkit("hash", "m.gguf", "--verify", "saved")
    assert (result.stdout, result.stderr) == (f"m.gguf: OK: {52 if way == 'twice' else 26} matching\n", "")


def test_a_manifest_of_several_models_is_picked_from_by_name(ggufkit):
    for folder in "a", "b", "c":
        Path(folder).mkdir()
    paths = [model_of([40, 50], seed).write(Path(name)) for seed, name in enumerate(["a/m.gguf", "b/m.gguf", "q.gguf"])]
    Path("all").write_text("".join(ggufkit("hash", path).stdout for path in paths))
    for path in paths:
        assert faults(ggufkit, path.resolve(), "all") == set()
    assert faults(ggufkit, paths[2].rename("c/q.gguf"), "all") == set()
    for name in "c/m.gguf", "renamed.gguf":
        Path(name).write_bytes(paths[1].read_bytes())
        assert "--as" in ggufkit("hash", name, "--verify", "all", status=2).stderr
        assert faults(ggufkit, name, "all", "--as", "b/m.gguf") == set()
        assert ("differs", "t0") in faults(ggufkit, name, "all", "--as", "a/m.gguf")
    assert ggufkit("hash", "renamed.gguf", "--as", "b/m.gguf").stdout == ggufkit("hash", "b/m.gguf").stdout


# ---- Verdicts ----


def test_each_tensor_that_differs_is_missing_or_is_extra_is_named(ggufkit, peer, model):
    manifest = their_manifest(peer, [model.write(Path("m.gguf"))], "--sha256")
    model.tensors[0].data[99] ^= 1
    model.tensors[4].data[0] ^= 1
    model.tensors[2].name = "renamed"
    expected = {("differs", "t0"), ("differs", "t4"), ("missing", "t2"), ("extra", "renamed")}
    assert faults(ggufkit, model.write(Path("m.gguf")), manifest) == {*expected, ("differs", "model")}
    text = ggufkit("hash", "m.gguf", "--verify", manifest, status=1).stdout
    assert set(re.findall(r"(?m)^(\w+) +tensor +(\w+)", text)) == expected
    assert text.endswith("FAILED: 3 matching, 3 differing, 1 missing, 1 extra; the metadata was not checked\n")


def swap_names(model):
    model.tensors[1].name, model.tensors[5].name = model.tensors[5].name, model.tensors[1].name


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.set("a.list", Kind.ARRAY, Array(Kind.U32, [1, 3])),
        lambda model: model.set("a.list", Kind.ARRAY, Array(Kind.I32, [1, 2])),
        lambda model: model.set("new", Kind.BOOL, False),
        lambda model: setattr(model.tensors[0], "shape", (10, 10)),
        swap_names,
    ],
)
def test_a_change_of_the_header_alone_is_found(ggufkit, model, change):
    ggufkit("hash", model.write(Path("m.gguf")), "--no-layer", "--manifest", "ours")
    model.keys.reverse()
    assert faults(ggufkit, model.write(Path("m.gguf")), "ours") == set()
    change(model)
    assert faults(ggufkit, model.write(Path("m.gguf")), "ours") == {("differs", "metadata")}
    assert faults(ggufkit, "m.gguf", "ours", "--no-metadata") == set()


def test_every_line_counts(ggufkit, model):
    shards = write_shards(model.split(2), Path("m"))
    lines = ggufkit("hash", shards[0], "--sha1", "--xxh64").stdout.splitlines()
    merged = model.write(Path("m.gguf"))
    for i, line in enumerate(lines):
        digest = line.split()[1]
        wrong = line.replace(digest, digest[::-1])
        Path("wrong").write_text("\n".join([*lines[:i], wrong, *lines[i + 1 :]]))
        Path("both").write_text("\n".join([wrong, *lines] if i % 2 else [*lines, wrong]))
        for path in shards[1], merged:
            ggufkit("hash", path, "--verify", "wrong", status=1)
            ggufkit("hash", path, "--verify", "both", status=1)


def test_part_of_a_manifest_does_not_verify_the_whole(ggufkit, peer, model):
    shards = write_shards(model.split(3), Path("m"))
    extra = {("extra", f"t{i}") for i in (0, 1, 4, 5)}
    assert faults(ggufkit, shards[1], their_manifest(peer, shards[1:2])) == extra
    assert faults(ggufkit, shards[1], their_manifest(peer, shards[:2], "--no-layer")) == {("extra", "shard")}
    assert "only some" in ggufkit("hash", model.write(Path("m.gguf")), "--verify", "theirs", status=2).stderr

    lines = ggufkit("hash", "m.gguf").stdout.splitlines(keepends=True)
    Path("cut").write_text("".join(lines[:4]))
    assert faults(ggufkit, "m.gguf", "cut") == {("extra", "t4"), ("extra", "t5")}
    Path("cut").write_text(lines[-2])
    assert faults(ggufkit, "m.gguf", "cut") == {("extra", f"t{i}") for i in range(6)}


@pytest.mark.parametrize(
    ("text", "flags", "words"),
    [
        ("", [], "verifies nothing"),
        ("# nothing\n\n", [], "verifies nothing"),
        (f"{'0' * 64}  m.gguf\n", [], "verifies nothing"),
        ("\nxxh64  0123456789abcde  m.gguf\n", [], "line 2"),
        ("xxh64  0123456789abcdeg  m.gguf\n", [], "line 1"),
        ("xxh64  0123456789abcdef\n", [], "no path"),
        ("xxh64  0123456789abcdef  m.gguf\n", ["--sha256"], "no sha256"),
        ("xxh64  0123456789abcdef  m.gguf:t0\n", ["--no-layer"], "verifies nothing"),
        ("GGUF\3\0\0\0", [], "GGUF file"),
    ],
)
def test_a_manifest_that_is_of_no_use_is_an_error(ggufkit, model, text, flags, words):
    Path("list").write_text(text)
    error = ggufkit("hash", model.write(Path("m.gguf")), "--verify", "list", *flags, status=2).stderr
    assert "manifest: list" in error
    assert words in error


def test_a_model_without_tensors_is_verified_only_by_its_metadata(ggufkit):
    path = model_of([]).write(Path("m.gguf"))
    ggufkit("hash", path, "--manifest", "ours")
    assert faults(ggufkit, path, "ours") == set()
    assert "verifies nothing" in ggufkit("hash", path, "--verify", "ours", "--no-metadata", status=2).stderr


def test_lines_of_an_unknown_kind_are_passed_over_with_a_warning(ggufkit, model):
    Path("later").write_text(ggufkit("hash", model.write(Path("m.gguf"))).stdout.replace("meta1-", "meta2-"))
    result = ggufkit("hash", "m.gguf", "--verify", "later")
    assert "line 7" in result.stderr
    assert "metadata was not checked" in result.stdout


# ---- Writing ----


def test_saving_a_manifest_loses_nothing(ggufkit, model, tmp_path):
    shards = write_shards(model.split(2), Path("m"))
    Path("link").symlink_to(shards[1])
    Path("old").write_text("precious")
    before = contents(tmp_path)

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    for args, words, options in [
        (["--manifest", "old"], "--force", {}),
        (["--manifest", "link", "--force"], "same file", {}),
        (["--manifest", "old", "--force"], "too large", {"preexec_fn": limit}),
        (["--manifest", "no/folder"], "no/folder", {}),
        (["--manifest", "new", "--verify", "old"], "together", {}),
        (["--manifest", "new", "--as", ""], "empty", {}),
        (["--force"], "--manifest", {}),
    ]:
        result = ggufkit("hash", shards[0], *args, status=2, **options)
        assert words in result.stderr
        assert not result.stdout
        assert contents(tmp_path) == before
    assert ggufkit("hash", shards[0], "--manifest", "old", "--force").stdout == Path("old").read_text()

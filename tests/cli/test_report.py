"""`ggufkit report`: the page is parsed, and its figures are checked against gguf-py and NumPy."""

import base64
import gzip
import hashlib
import math
import re
import resource

import gguf
import numpy as np
import pytest

from support.container import Gguf, Hole, Key, Kind, Tensor, write_shards
from support.models import Llama, make_model
from support.pages import AWKWARD, awkward_model, many_tensors, read_page
from support.placement import uses_in
from support.server import serve

SAMPLE, RUNS = 1 << 19, 16
ERRORS = ("The largest errors", "The other errors")
MAP = "Types by layer and role"


@pytest.fixture
def report(ggufkit, tmp_path):
    """Gives the page of a file, or of a model that it first writes."""

    def report(model, *options, **how):
        path = model.write(tmp_path / "model.gguf") if isinstance(model, Gguf) else model
        report.stderr = ggufkit("report", path, tmp_path / "page.html", "--force", *options, **how).stderr
        return read_page(tmp_path / "page.html")

    return report


@pytest.fixture(scope="module")
def pair(ggufkit, tmp_path_factory):
    """A model of several types, and its base."""
    folder = tmp_path_factory.mktemp("pair")
    base = make_model(Llama(layers=4)).write(folder / "base.gguf")
    ggufkit("quantize", base, folder / "mixed.gguf", "Q4_K_M")
    return folder / "mixed.gguf", base


@pytest.fixture(scope="module")
def page(ggufkit, pair):
    ggufkit("report", pair[0], pair[0].with_suffix(".html"), "--base", pair[1])
    return read_page(pair[0].with_suffix(".html"))


def weights_of(path):
    tensors = gguf.GGUFReader(path).tensors
    return {t.name: gguf.dequantize(t.data, t.tensor_type).astype(np.float64).ravel() for t in tensors}


def tiny(**more):
    return make_model(Llama(width=64, ffn=64, **more))


def size(n_bytes):
    power = (int(n_bytes).bit_length() - 1) // 10
    return f"{n_bytes / 1024**power:.2f} {'KMGT'[power - 1]}iB" if power > 0 else f"{n_bytes} B"


def percent(text):
    return float(text.removesuffix("%")) / 100


def texts(cells):
    return {column: cell.text.strip() for column, cell in cells.items()}


def rules(section):
    return [article.all("code")[0].text for article in section.all("article")]


def assert_figures(cells, weights):
    shown = [float(cells[column].text) for column in ("Min", "Max", "Mean", "SD")]
    assert shown == pytest.approx([weights.min(), weights.max(), weights.mean(), weights.std()], rel=6e-3, abs=0)


def assert_histogram(element, weights):
    """The bars are those of the narrowest bins, a power of two wide, of which 64 span the weights."""
    width = next(2.0**e for e in range(-200, 200) if weights.max() // 2.0**e - weights.min() // 2.0**e < 64)
    counts = np.bincount((weights // width - weights.min() // width).astype(int))
    expected = np.where(counts, np.maximum(2, 40 * np.log1p(counts) / np.log1p(counts.max())), 0)
    steps = re.findall(r"H(\d+)V(\d+)", element.all("path")[0].attributes["d"])
    heights = np.zeros(int(steps[-1][0]))
    for start, level in steps:
        heights[int(start) :] = 40 - int(level)
    assert heights == pytest.approx(expected, abs=0.501)


# ---- Figures ----


def test_the_summary_agrees_with_gguf_py(page, pair):
    tensors = gguf.GGUFReader(pair[0]).tensors
    rows = page.rows("Types")
    assert set(rows) == {"Q4_K", "Q6_K", "F32", "All"}
    for name, cells in rows.items():
        chosen = [tensor for tensor in tensors if name in ("All", tensor.tensor_type.name)]
        n_bytes, n_weights = sum(t.n_bytes for t in chosen), sum(t.n_elements for t in chosen)
        figures = [size(n_bytes), f"{8 * n_bytes / n_weights:.2f}", str(len(chosen)), f"{n_weights:,}"]
        assert list(texts(cells).values()) == figures
    expected = {"File type": "Q4_K_M", "Bytes": f"{pair[0].stat().st_size:,}", "Layers": "4", "Vocabulary": "320"}
    assert expected.items() <= page.section("summary").terms().items()
    assert page.section("summary").terms()["Parameters"] == f"{sum(t.n_elements for t in tensors) / 1e6:.2f} M"


def test_the_metadata_has_every_key(page, pair):
    rows = page.rows("Metadata")
    assert list(rows) == [name for name in gguf.GGUFReader(pair[0]).fields if not name.startswith("GGUF.")]
    assert texts(rows["llama.attention.layer_norm_rms_epsilon"]) == {"Type": "f32", "Value": "1e-05"}
    assert re.fullmatch(r'\["<unk>", "<s>", .*\] \(320 items\)', rows["tokenizer.ggml.tokens"]["Value"].text)


def test_errors_agree_with_numpy_worst_first_and_on_the_map(page, pair):
    ours, base = map(weights_of, pair)
    gaps = {name: ours[name] - base[name] for name in base if (ours[name] != base[name]).any()}
    errors = {name: np.linalg.norm(gap) / np.linalg.norm(base[name]) for name, gap in gaps.items()}
    rows = page.rows(*ERRORS)
    assert list(rows) == sorted(errors, key=errors.get, reverse=True)
    for name, cells in rows.items():
        cosine = ours[name] @ base[name] / np.linalg.norm(ours[name]) / np.linalg.norm(base[name])
        assert percent(cells["Relative error"].text) == pytest.approx(errors[name], abs=6e-5)
        assert float(cells["RMS error"].text) == pytest.approx(np.sqrt(np.mean(gaps[name] ** 2)), rel=6e-3)
        assert float(cells["Largest"].text) == pytest.approx(abs(gaps[name]).max(), rel=6e-3)
        assert float(cells["Cosine"].text) == pytest.approx(cosine, abs=1e-6)
    total = math.sqrt(sum(gap @ gap for gap in gaps.values()) / sum(base[name] @ base[name] for name in gaps))
    assert percent(page.section("summary").terms()["Weight error"]) == pytest.approx(total, abs=6e-5)

    cells = page.section("map").terms()
    cells |= {f"blk.{layer}.{role}": cell.text for layer, row in page.rows(MAP).items() for role, cell in row.items()}
    assert {f"{stem}.weight": text for stem, text in cells.items()} == {
        t.name: f"{t.tensor_type.name} {8 * t.n_bytes / t.n_elements:.2f} {errors[t.name]:.2%}"
        for t in gguf.GGUFReader(pair[0]).tensors
        if len(t.shape) > 1
    }


def test_histograms_agree_with_numpy(page, pair):
    weights = weights_of(pair[0])
    rows = page.rows("Tensors")
    assert list(rows) == list(weights)
    for name, cells in rows.items():
        assert cells["Read"].text == "all"
        assert_figures(cells, weights[name])
        assert_histogram(cells["Histogram"], weights[name])
    assert len(page.section("weights").all("figure")) == 12
    assert "is sampled" not in page.text


def test_a_role_adds_up_layers_of_any_scale(report):
    rng = np.random.default_rng(0)
    layers = [rng.normal(mean, spread, (16, 64)) for mean, spread in ((0, 1e-9), (3, 1), (0, 0), (-20, 0.1), (0, 9))]
    model = Gguf(tensors=[Tensor.of(f"blk.{i}.w", layer) for i, layer in enumerate(layers)])
    (figure,) = report(model).section("weights").all("figure")
    weights = np.concatenate(layers, dtype=np.float32).astype(np.float64).ravel()
    assert_histogram(figure, weights)
    assert f"mean\xa0{weights.mean():.3g}, SD\xa0{weights.std():.3g}" in figure.text


def test_the_extremes_of_floats_have_histograms(report):
    cases = {"widest": [-3.4e38, 3.4e38], "least": [-1e-45, 1e-45], "constant": [-7, -7], "zero": [0, -0.0]}
    model = Gguf(tensors=[Tensor.of(name, np.array(values)) for name, values in cases.items()])
    rows = report(model).rows("Tensors")
    for tensor in model.tensors:
        assert_figures(rows[tensor.name], tensor.floats().astype(np.float64))
        assert rows[tensor.name]["Histogram"].all("svg")


def test_a_large_tensor_is_sampled_evenly_and_the_page_says_so(report):
    weights = np.linspace(-1, 3, 4 * SAMPLE, dtype=np.float32)
    page = report(Gguf(tensors=[Tensor.of("ramp", weights.reshape(-1, 1024))]))
    run = SAMPLE // RUNS
    sample = weights.reshape(RUNS, -1)[:, 3 * run // 2 : 5 * run // 2].astype(np.float64).ravel()
    cells = page.rows("Tensors")["ramp"]
    assert_figures(cells, sample)
    assert_histogram(cells["Histogram"], sample)
    assert cells["Read"].text == "25.00%"
    assert f"{SAMPLE:,} of {4 * SAMPLE:,} weights were read. A tensor of more than {SAMPLE:,}" in page.text


def test_600_gb_take_a_few_reads(report, tmp_path):
    holes = [Tensor(f"blk.{i}.w", 1, (1 << 16, 1 << 10, 1 << 10), Hole(1 << 37)) for i in range(5)]
    Gguf(tensors=holes).write(tmp_path / "huge.gguf")
    with serve(tmp_path) as server:
        page = report(f"{server.url}/huge.gguf", env=server.env())
    assert page.section("summary").terms()["Size"] == "640.00 GiB"
    assert server.sent < 5 * (5 << 20)


# ---- The map ----


def test_like_layers_share_a_row_and_other_stacks_get_a_table(report):
    names = {f"blk.{layer}.up.weight": int(layer == 3) for layer in (0, 1, 2, 3, 4, 10, 11)}
    names |= {f"blk.0.down.{expert}.weight": expert % 2 for expert in range(4)} | {"v.blk.7.q.weight": 1, "blk.*.x": 0}
    page = report(Gguf(tensors=[Tensor.of(name, np.ones((2, 32)), kind) for name, kind in names.items()]))
    plain = {"up": "F32 32.00", "down.*": ""}
    assert {layers: texts(cells) for layers, cells in page.rows(MAP).items()} == {
        "0": plain | {"down.*": "mixed \xd74 24.00"},
        "1\u20132": plain,
        "3": plain | {"up": "F16 16.00"},
        "4": plain,
        "10\u201311": plain,
        "7": {"q": "F16 16.00"},
    }
    assert page.section("map").terms() == {"blk.*.x": "F32 32.00"}


# ---- Placement ----


@pytest.mark.parametrize(
    "flags",
    [
        "--device CUDA0=8MiB --device CUDA1=64MiB --gpu-layers 4 -c 256",
        "--device CUDA0=2MiB --fit",
        "--device CUDA0=100K -c 512 -ot ffn_(up|down)=CPU",
    ],
)
def test_placement_is_that_of_place(ggufkit, report, pair, flags):
    placed = ggufkit.json("place", pair[0], *flags.split(), status=None)
    page = report(pair[0], *flags.split())
    rows = page.rows("Memory on each device")
    shown = {
        name: [row[title].text for title in ("Weights", "KV cache, state", "Compute")] for name, row in rows.items()
    }
    assert shown == {name: list(map(size, use)) for name, use in uses_in(placed).items()}
    assert page.section("placement").all("pre")[0].text.replace("'", "").split() == placed["flags"]
    assert rules(page.section("placement")) == [finding["rule"] for finding in placed["findings"]]
    assert ("cannot be placed as asked" in report.stderr) == ("100K" in flags)


def test_with_no_options_it_tells_what_a_gpu_needs(ggufkit, report, tmp_path):
    llama = Llama(width=128, ffn=128, layers=7)
    model = make_model(llama).set("llama.context_length", Kind.U32, 8192)
    page = report(model)
    assert page.section("placement").all("pre")[0].text == "-ngl 8 -c 4096\n"
    rows = page.rows("GPU memory needed")
    assert list(rows) == ["-ngl 8", "-ngl 6", "-ngl 4", "-ngl 2"]
    for flag, cells in rows.items():
        layers = int(flag.split()[1]) - 1
        parts = ("output", *(f"blk.{layer}." for layer in range(7 - layers, 7)))
        weights = sum(tensor.data.nbytes for tensor in model.tensors if tensor.name.startswith(parts))
        for n in 4096, 8192:
            compute = uses_in(ggufkit.json("place", tmp_path / "model.gguf", *flag.split(), "-c", n))["GPU0"].compute
            assert cells[f"{n:,} tokens"].text == size(weights + 2 * 2 * 128 * n * layers + compute)


def test_each_devices_memory_is_drawn_against_the_context(ggufkit, report, tmp_path):
    model = make_model(Llama(width=128, ffn=128, layers=7)).set("llama.context_length", Kind.U32, 32768)
    devices = ["--device=CUDA0=40MiB", "--device=CUDA1=1GiB", "-ts", "1,1", "-ncffn", 1]
    _, small, large = report(model, *devices).section("placement").all("figure")

    def place(context, status=None):
        return uses_in(ggufkit.json("place", tmp_path / "model.gguf", *devices, "-c", context, status=status))

    longest = int(re.search(r"holds ([\d,]+) tokens", small.text)[1].replace(",", ""))
    place(longest, status=0), place(longest + 256, status=1)
    assert "holds every length" in large.text
    middle, last = place(16384)["CUDA0"], place(32768)["CUDA0"]
    assert f"to {size(sum(last))}." in small.text
    *bands, limit = (path.attributes["d"] for path in small.all("path"))
    heights = [1 - float(re.search(r"L500 ([\d.]+)", band)[1]) / 200 for band in bands]
    assert heights == pytest.approx([sum(middle[:n]) / sum(last) for n in (3, 2, 1)], abs=1e-3)
    assert 1 - float(limit[3:].split("H")[0]) / 200 == pytest.approx((40 << 20) / sum(last), abs=1e-3)


# ---- Faulty and strange models ----


def test_findings_are_those_of_check_with_their_remedies(ggufkit, report, tmp_path):
    model = tiny(layers=8)
    model.tensors = [tensor for tensor in model.tensors if "attn_k" not in tensor.name]
    model.tensor("blk.1.ffn_up.weight").put(..., 0)
    section = report(model, "--deep").section("findings")
    found = ggufkit.json("check", tmp_path / "model.gguf", "--deep", status=1)["findings"]
    assert len(section.all("li")) == len(found) > 1
    assert rules(section)[-1] == "zero-tensor"
    for finding in found:
        article = section.all("article")[rules(section).index(finding["rule"])]
        for field in "severity", "tensor", "message":
            assert finding[field] in article.text
        assert finding["remedy"].replace("`", "") in article.text
    assert "No errors found" not in section.text
    assert re.search(r"warning: the model has \d+ errors?, which the page lists", report.stderr)


def test_weights_that_are_not_finite(report, tmp_path):
    model = tiny()
    model.tensor("blk.0.attn_q.weight").put((0, slice(3)), [math.nan, math.inf, -math.inf])
    model.tensor("blk.1.attn_q.weight").put(..., math.nan)
    page = report(model, "--base", tiny().write(tmp_path / "base.gguf"))
    assert rules(page) == ["non-finite"]
    rows = page.rows("Tensors")
    assert texts(rows["blk.0.attn_q.weight"])["Histogram"] == "3 not finite"
    assert_figures(rows["blk.0.attn_q.weight"], model.tensor("blk.0.attn_q.weight").floats().ravel()[3:])
    assert texts(rows["blk.1.attn_q.weight"])["Histogram"] == "4,096 not finite"
    assert [cells["Relative error"].text for cells in page.rows(*ERRORS).values()] == ["infinite"] * 2
    assert not re.search(r"\b(nan|inf)\b", (tmp_path / "page.html").read_text())


def test_deep_finds_what_the_sample_misses(report):
    model = Gguf(tensors=[Tensor.of("w", np.ones((1024, 1024)), 1)])
    model.tensor("w").put((0, 0), math.nan)
    assert "non-finite" not in rules(report(model))
    assert "non-finite" in rules(report(model, "--deep"))


def test_unknown_types_and_architectures_and_unlike_tensors(report, tmp_path):
    def model(shape, only):
        tensors = [Tensor("new", 200, (32, 2), np.ones(32, "u1")), Tensor("ids", 26, (8,), np.arange(8, dtype="<i4"))]
        tensors += [Tensor.of("shaped", np.ones(shape)), Tensor.of(only, np.ones(8)), Tensor.of("empty", np.ones(0))]
        return Gguf(tensors=tensors).set("general.architecture", Kind.STRING, "novel")

    page = report(model((2, 8), "ours"), "--base", model((4, 8), "theirs").write(tmp_path / "base.gguf"))
    rows = page.rows("Tensors")
    assert [rows[name]["Histogram"].text for name in ("new", "ids", "empty")] == ["not decoded"] * 2 + ["empty"]
    assert rows["new"]["Type"].text == "unknown(200)"
    assert {name: cells["Why"].text for name, cells in page.rows("Tensors that were not compared").items()} == {
        "new": "Its values cannot be decoded",
        "shaped": "It is 8 x 2, but 8 x 4 in the base",
        "theirs": "Only in the base",
        "ours": "Only in this model",
    }


def test_a_file_of_nothing_and_one_that_cannot_be_placed(report, tmp_path):
    assert "The file holds no tensor" in report(Gguf()).text
    page = report(tiny().set("llama.block_count", Kind.U32, 10**6))
    assert "cannot be placed: model.gguf: its block_count" in page.section("placement").text
    assert str(tmp_path) not in page.text


def test_a_cut_file_shows_what_it_still_has(report, tmp_path):
    base = tiny().write(tmp_path / "base.gguf")
    (tmp_path / "cut.gguf").write_bytes(base.read_bytes()[:-1000])
    page = report(tmp_path / "cut.gguf", "--base", base)
    assert any("truncated" in rule for rule in rules(page))
    *whole, last = page.rows("Tensors").values()
    assert {cells["Read"].text for cells in whole} == {"all"}
    assert last["Histogram"].text == "damaged"
    assert "were not compared" in page.section("error").text
    assert "--base had no effect" in report.stderr


def test_damaged_gzip_data_is_a_finding(report, tmp_path):
    packed = bytearray(gzip.compress(make_model(Llama()).pack(), 0))
    packed[-1000] ^= 1
    (tmp_path / "model.gz").write_bytes(packed)
    page = report(tmp_path / "model.gz")
    assert rules(page) == ["damaged-gzip"]
    assert {cells["Read"].text for cells in page.rows("Tensors").values()} == {"none"}


def test_shards_gzip_urls_and_threads_change_no_figure(report, tmp_path):
    model = tiny()
    base = tiny(seed=1).write(tmp_path / "base.gguf")
    (tmp_path / "model.gz").write_bytes(gzip.compress(model.pack(), 1))
    shards = write_shards(model.split(3), tmp_path / "part")
    expected = report(model, "--base", base, "--threads", 1)
    with serve(tmp_path) as server:
        for source in shards[1], tmp_path / "model.gz", f"{server.url}/model.gguf?token=secret":
            page = report(source, "--base", f"{server.url}/base.gguf?token=secret", "--threads", 3, env=server.env())
            for name in "findings", "map", "error", "placement", "weights":
                assert page.section(name) == expected.section(name)
            assert not re.search(rf"secret|127\.0|{re.escape(str(tmp_path))}", page.text)


def test_text_from_a_model_stays_text(report, page, tmp_path):
    base = awkward_model(1).write(tmp_path / "<i>base\n.gguf")
    awkward = report(awkward_model().write(tmp_path / '<b>"&.gguf'), "--base", base)
    shown = [text or raw.decode() for raw, text in AWKWARD.items()]
    for label in "Tensors", "Metadata":
        assert set(shown) <= set(awkward.rows(label))
    assert set(shown) <= set(awkward.rows(*ERRORS))
    keys = awkward.rows("Metadata")
    assert [keys[text]["Value"].text for text in shown[:-1]] == shown[:-1]
    assert keys["tokenizer.chat_template"]["Value"].all("pre")[0].text.startswith(f"\n\n{shown[0]}\n\t{shown[1]}")
    assert keys["items"]["Value"].all("bdi")[0].attributes == {"dir": "ltr"}  # its first item is Hebrew
    assert '<b>"&.gguf' in awkward.all("header")[0].text
    assert r"<i>base\n.gguf" in awkward.section("error").text

    def markup(document):
        return {(element.tag, name) for element in document.walk() for name in ("", *element.attributes)}

    of_findings = {(tag, "") for tag in ("article", "ul", "li")} | {("article", "class"), ("details", "open")}
    assert markup(awkward) <= markup(page) | of_findings
    assert not re.search("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", awkward.text)


# ---- The page as a file ----


def test_the_page_asks_for_nothing_and_its_policy_allows_only_its_style(page):
    (style,) = page.all("style")
    digest = base64.b64encode(hashlib.sha256(style.text.encode()).digest()).decode()
    (policy,) = (meta.attributes["content"] for meta in page.all("meta") if "http-equiv" in meta.attributes)
    assert policy.startswith(f"default-src 'none'; style-src 'sha256-{digest}';")
    assert not re.search(r"url\(|@import", style.text)
    assert not [
        element for element in page.walk() if element.tag == "script" or {"src", "style"} & set(element.attributes)
    ]
    links = {element.attributes["href"] for element in page.walk() if "href" in element.attributes}
    assert links == {"data:,"} | {f"#{section.attributes['id']}" for section in page.all("section")}
    assert all(cell.attributes.get("scope") for cell in page.all("th"))
    assert all({"aria-label", "aria-hidden"} & set(picture.attributes) for picture in page.all("svg"))


def test_2000_tensors_are_all_listed_in_a_page_of_sensible_size(report, tmp_path):
    page = report(many_tensors(), "--base", many_tensors(1).write(tmp_path / "base.gguf"))
    assert len(page.rows("Tensors")) == len(page.rows(*ERRORS)) == 2001
    assert len(page.rows(MAP)) == 222
    assert (tmp_path / "page.html").stat().st_size < 2.5e6


def test_past_its_limits_the_page_says_what_it_leaves_out(ggufkit, tmp_path):
    data = np.ones(8, "<f4")
    model = Gguf([Key(f"key{i}", Kind.STRING, "x" * 999) for i in range(1000)])
    model.set("general.architecture", Kind.STRING, "clip")  # in a file for llama.cpp, each long name is a finding
    model.tensors = [Tensor(f"blk.0.{'r' * 64}{i}", 0, (4, 2), data) for i in range(10_001)]
    ggufkit("report", model.write(tmp_path / "model.gguf"), tmp_path / "page.html")
    text = (tmp_path / "page.html").read_text()
    for words in "10,000 of 10,001 tensors", "1,000 of 1,001 keys", "128 of the 10,001", "48 of 10,001", "9,901 more":
        assert words in text


def test_an_output_needs_force_and_is_never_an_input(ggufkit, tmp_path):
    model = write_shards(tiny().split(2), tmp_path / "model")
    base = write_shards(tiny().split(2), tmp_path / "base")
    (tmp_path / "link.html").symlink_to(base[1])
    (tmp_path / "old.html").write_text("old")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert "--force" in ggufkit("report", model[0], tmp_path / "old.html", status=2).stderr
    for output in *model, *base, tmp_path / "link.html":
        assert "same file" in ggufkit("report", model[0], output, "--base", base[0], "--force", status=2).stderr
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("absent.gguf old.html", "absent.gguf"),
        ("old.html new.html", "HTML"),
        ("model.gguf no/page.html", "does not exist"),
        ("model.gguf old.html --base absent.gguf", "absent.gguf"),
        ("model.gguf old.html --base other.gguf", "cannot be its base"),
        ("model.gguf old.html --device CUDA0", "--device"),
        ("model.gguf old.html -ot nothing=CPU", "nothing"),
        ("model.gguf old.html -c many", "many"),
        ("model.gguf old.html", "too large"),
    ],
)
def test_a_failure_leaves_the_old_page(ggufkit, tmp_path, arguments, words):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    tiny().write(tmp_path / "model.gguf")
    Gguf(tensors=[Tensor.of("other", np.ones(8))]).write(tmp_path / "other.gguf")
    (tmp_path / "old.html").write_text("<!DOCTYPE html><html>an older page</html>")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert words in ggufkit("report", *arguments.split(), "--force", cwd=tmp_path, preexec_fn=limit, status=2).stderr
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}

"""`layout --shape`: worked examples, bad input, and random views against NumPy and ggml."""

import ctypes
import itertools
import math
import random
from collections import Counter

import numpy as np
import pytest
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

CONSUMERS = ["strided-gemm", "packed-gemm", "contiguous-op", "split-transfer"]


def listed(numbers):
    return ",".join(map(str, numbers))


@pytest.fixture
def view(ggufkit):
    return lambda shape, steps="", *options: ggufkit.json("layout", "--shape", shape, "--view", steps, *options)


def takers(document):
    assert list(document["accepts"]) == CONSUMERS
    assert list(document["reasons"]) == [name for name in CONSUMERS if not document["accepts"][name]]
    return [name for name in CONSUMERS if document["accepts"][name]]


# ---- Examples ----


@pytest.mark.parametrize(
    ("steps", "shape", "strides"),
    [("narrow(1,0,16)", [8, 16], [48, 1]), ("narrow(1,0,16).transpose(0,1)", [16, 8], [1, 48])],
)
def test_a_narrowed_matrix_needs_a_leading_dimension(view, steps, shape, strides):
    got = view("8,48", steps)
    assert (got["shape"], got["strides"], got["offset"], got["contiguous"]) == (shape, strides, 0, False)
    assert takers(got) == ["strided-gemm"]
    assert "16 long but 48 apart" in got["reasons"]["packed-gemm"]
    assert got["copy_bytes"] == 8 * 16 * 4


def test_a_packed_gemm_takes_plain_and_transposed_matrices(ggufkit, view):
    assert takers(ggufkit.json("layout", "--shape", "8,48")) == CONSUMERS
    assert takers(view("8,48", "transpose(0,1)")) == ["strided-gemm", "packed-gemm"]


def test_batch_dimensions_that_do_not_collapse_are_flagged(ggufkit, view):
    broken = view("2,3,4,5", "transpose(0,1)")
    assert takers(broken) == []
    assert broken["batch"] == {"count": 6, "collapses": False, "stride": None}
    assert [finding["rule"] for finding in broken["findings"]] == ["batch-strides"]
    assert "[batch-strides]" in ggufkit("layout", "--shape", "2,3,4,5", "--view", "transpose(0,1)").stdout
    whole = view("2,3,4,5", "narrow(2,0,2)")
    assert (whole["batch"], whole["findings"]) == ({"count": 6, "collapses": True, "stride": 20}, [])


def test_a_stride_bug_shows_in_prefill_and_hides_in_decode(view):
    assert takers(view("1,1,3,64", "transpose(1,2)")) == CONSUMERS
    assert view("1,1,3,64", "transpose(1,2)")["contiguous"]
    assert not view("1,5,3,64", "transpose(1,2)")["contiguous"]


def test_contiguous_copies_only_what_is_not(view):
    assert view("1,1,3,64", "transpose(1,2).contiguous()")["copied_bytes"] == 0
    kept = view("8,48", "narrow(0,2,4).contiguous()")
    assert (kept["copied_bytes"], kept["offset"]) == (0, 96)
    copied = view("1,5,3,64", "transpose(1,2).contiguous().contiguous()")
    assert (copied["copied_bytes"], copied["copy_bytes"], copied["contiguous"]) == (5 * 3 * 64 * 4, 0, True)


def test_a_split_transfer_needs_a_contiguous_or_mirrored_view(view):
    assert takers(view("5,8", "narrow(1,0,2)")) == ["strided-gemm"]
    assert takers(view("5,8", "narrow(1,0,2)", "--mirrored")) == ["strided-gemm", "split-transfer"]
    assert takers(view("1,8", "narrow(1,0,2)")) == CONSUMERS


def test_a_quantized_view_is_also_given_in_blocks(view):
    got = view("8,1024", "narrow(1,256,512).narrow(0,1,4)", "--type", "q4_k")
    assert (got["strides"], got["offset"], got["copy_bytes"]) == ([1024, 1], 1280, 8 * 144)
    assert got["blocks"] == dict(weights=256, bytes=144, dimension=1, shape=[4, 2], strides=[4, 1], offset=5)  # noqa: C408


def test_transposed_blocks_are_copied_as_floats(view):
    before = view("8,64", "transpose(0,1)", "--type", "Q8_0")
    assert (before["type"], before["copy_type"], before["copy_bytes"]) == ("Q8_0", "F32", 8 * 64 * 4)
    after = view("8,64", "transpose(0,1).contiguous()", "--type", "Q8_0")
    assert (after["type"], after["blocks"], after["copied_bytes"]) == ("F32", None, 8 * 64 * 4)


def test_the_text_says_why_not_and_what_a_copy_costs(ggufkit):
    text = ggufkit("layout", "--shape", "8,48", "--view", "narrow(1,0,16)", "--mirrored").stdout
    lines = {line[:16].strip(): line[16:] for line in text.splitlines()}
    assert (lines["Strides"], lines["strided-gemm"]) == ("[48, 1]", "yes")
    assert lines["Contiguous"] == "no: a copy would write 512 B"
    assert lines["contiguous-op"] == "no: it is not contiguous: dimension 0 has stride 48, not 16"
    assert lines["split-transfer"] == "yes, since it is mirrored"


@pytest.mark.parametrize(
    ("shape", "steps"),
    [
        ("[8, 48]", " Narrow( 1 , 0 , 16 ) . TRANSPOSE(0, 1) "),
        ("(8, 48,)", ".narrow(-1,-48,+16)\r\n\t.permute([1, 0])"),
        ("8x48", "contiguous.narrow(1,0,16).permute((-1, -2))"),
        ("384", "reshape(-1,3,16).select(-2,0).broadcast(-1,16).transpose(-1,-2)"),
    ],
)
def test_other_spellings(view, shape, steps):
    assert view(shape, steps) == view("8,48", "narrow(1,0,16).transpose(0,1)")


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ("", "needs a FILE or --shape"),
        ("--view contiguous", "needs a FILE or --shape"),
        ("a.gguf --shape 8", "--shape does not go with a FILE"),
        ("--shape 8 --tokens 4", "--tokens goes with a FILE"),
        ("--shape=", "expected sizes"),
        ("--shape 8,,4", "expected a whole number at ',4'"),
        ("--shape 8.5", "at '.5'"),
        ("--shape [8,4", "expected ',' or ']' at the end"),
        ("--shape 8,-4", "negative"),
        ("--shape 1,1,1,1,1,1,1,1,1", "limit of 8"),
        ("--shape 4294967296,4294967296", "limit of 2^53"),
        ("--shape 0,4294967296,4294967296", "limit of 2^53"),
        ("--shape 99999999999999999999999", "limit of 2^53"),
        ("--shape 8 --type Q9", "'Q9' is no tensor type"),
        ("--shape 8,48 --type Q8_0", "Q8_0 block of 32"),
        ("--shape 8,64 --type Q8_0 --view narrow(1,16,32)", "the start would cut a Q8_0 block"),
        ("--shape 8,64 --type Q8_0 --view transpose(0,1).select(0,0)", "'select(0,0)': taking one element would cut"),
        ("--shape 8,64 --type Q8_0 --view reshape(32,16)", "the shape would cut"),
        ("--shape 8,48 --view squeeze(0)", "or contiguous at 'squeeze(0)'"),
        ("--shape 8,48 --view \x1b[2J", r"at '\x1b[2J'"),
        ("--shape 8,48 --view narrow(1,0)", "narrow(DIM, START, LENGTH)"),
        ("--shape 8,48 --view reshape", "reshape(SIZE...)"),
        ("--shape 8,48 --view narrow(1,0,16", "')' at the end"),
        ("--shape 8,48 --view contiguous().", "at the end"),
        ("--shape 8,48 --view contiguous()contiguous()", "expected '.'"),
        ("--shape 8,48 --view narrow(2,0,1)", "no dimension 2"),
        ("--shape 8,48 --view transpose(0,-3)", "no dimension -3"),
        ("--shape 8,48 --view narrow(1,40,9)", "outside dimension 1, of size 48"),
        ("--shape 8,48 --view narrow(1,-49,1)", "outside dimension 1"),
        ("--shape 8,48 --view narrow(1,0,-1)", "-1 is no size"),
        ("--shape 8,48 --view select(0,8)", "index 8 is outside"),
        ("--shape 8,48 --view permute(0)", "all 2 dimensions"),
        ("--shape 8,48 --view permute(1,-1)", "dimension 1 twice"),
        ("--shape 8,48 --view reshape(5,-1)", "384 elements, but the other sizes make 5"),
        ("--shape 8,48 --view reshape(-1,-1)", "only one size"),
        ("--shape 0,48 --view reshape(0,-1)", "other sizes make 0"),
        ("--shape 8,48 --view broadcast(48)", "at least 2 sizes"),
        ("--shape 8,48 --view broadcast(16,48)", "only a size of 1"),
        ("--shape 8,48 --view broadcast(-1,8,48)", "-1 is no size"),
        ("--shape 8,48 --view broadcast(9007199254740992,8,48)", "limit of 2^53"),
    ],
)
def test_a_wrong_request_is_named(ggufkit, args, words):
    result = ggufkit("layout", *args.split(), status=2)
    assert words in result.stderr
    assert result.stdout == ""


# ---- Against NumPy ----


def random_size(rng):
    return rng.choices([0, 1, 2, 3, 4, 6], [1, 10, 10, 8, 5, 3])[0]


def random_factors(rng, count):
    sizes = [1] * rng.randint(1, 5)
    for prime in 2, 3, 5:
        while count and count % prime == 0:
            sizes[rng.randrange(len(sizes))] *= prime
            count //= prime
    sizes[rng.randrange(len(sizes))] *= count
    return sizes


def random_step(rng, array, block):
    """A step's text, and what NumPy makes of it."""
    kinds = ["reshape", "broadcast", "contiguous", "narrow", "transpose", "permute", "select"]
    kind = rng.choices(kinds, [3, 1, 1, *(weight * (array.ndim > 0) for weight in (5, 2, 2, 1))])[0]
    dim, other = (rng.randrange(-array.ndim, array.ndim) if array.ndim else 0 for _ in range(2))
    before = (slice(None),) * (dim % max(array.ndim, 1))
    if kind == "narrow":
        size = array.shape[dim]
        unit = block if size % block == 0 and rng.random() < 0.9 else 1
        length = unit * rng.randint(size > 0 and rng.random() < 0.95, size // unit)
        start = unit * rng.randint(0, (size - length) // unit)
        spelt = start - size if start < size and rng.random() < 0.3 else start
        return f"narrow({dim},{spelt},{length})", array[*before, start : start + length]
    if kind == "select" and array.shape[dim]:
        index = rng.randrange(-array.shape[dim], array.shape[dim])
        return f"select({dim},{index})", array[*before, index, ...]
    if kind == "transpose":
        return f"transpose({dim},{other})", array.swapaxes(dim, other)
    if kind == "permute":
        order = rng.sample(range(array.ndim), array.ndim)
        return f"permute({listed(order)})", array.transpose(order)
    if kind == "reshape":
        sizes = random_factors(rng, array.size // block if array.size % block == 0 else array.size)
        sizes[rng.choice([-1, -1, 0])] *= block if array.size % block == 0 else 1
        if array.size and tuple(sizes) != array.shape and rng.random() < 0.5:
            sizes[rng.randrange(len(sizes))] = -1
        return f"reshape({listed(sizes)})", array.reshape(sizes)
    if kind == "broadcast" and array.ndim < 6:
        sizes = [random_size(rng) if size == 1 else size for size in (1,) * rng.randint(0, 1) + array.shape]
        return f"broadcast({listed(sizes)})", np.broadcast_to(array, sizes)
    return "contiguous()", array if array.flags.c_contiguous else array.copy()


def owner(array):
    while array.base is not None:
        array = array.base
    return array


def addresses(array):
    """Where each element lies, from NumPy's strides. An element is one byte."""
    start = array.ctypes.data - owner(array).ctypes.data
    steps = (index * stride for index, stride in zip(np.indices(array.shape), array.strides, strict=True))
    return sum(steps, np.full(array.shape, start))


def block_axis(array, block):
    """The axis that runs through whole blocks, found from the addresses."""
    for axis, size in enumerate(array.shape):
        if size % block == 0:
            blocks = np.moveaxis(addresses(array), axis, -1).reshape(-1, block)
            if np.array_equal(blocks, blocks[:, :1] // block * block + np.arange(block)):
                return axis
    return None


def some_gemm_reads(array, packed):
    """Searches for BLAS arguments that reach exactly the view's elements."""
    rows, columns = (1, 1, *array.shape)[-2:]
    at = addresses(array).reshape(-1, rows, columns)
    at = at - at[0, 0, 0]
    batch_stride = at[1, 0, 0] if len(at) > 1 else 0
    for matrices in at, at.swapaxes(1, 2):
        batch, row, column = np.indices(matrices.shape)
        length = matrices.shape[2]
        leads = [length] if packed or matrices.shape[1] == 1 else [max(length, matrices[0, 1, 0])]
        if any(np.array_equal(matrices, batch * batch_stride + row * lead + column) for lead in leads):
            return True
    return False


class Case:
    """A random view, as NumPy has it."""

    def __init__(self, rng):
        self.type = self.first_type = rng.choice(["F32", "F16", "I64", "Q8_0", "Q4_1", "Q4_K"])
        self.shape = [random_size(rng) for _ in range(rng.randint(1, 4))]
        self.shape[-1] = min(self.shape[-1], 3) * self.block if self.block > 1 else self.shape[-1]
        self.array, self.steps, self.copied, self.cuts_a_block = np.zeros(self.shape, np.uint8), [], 0, False
        for _ in range(rng.randint(1, 4)):
            text, array = random_step(rng, self.array, self.block)
            if array.size > 50_000 or (self.block > 1 and not (array.size and self.array.size)):
                break  # with no elements, addresses cannot show where the blocks are
            self.steps.append(text)
            if array.size and owner(array) is not owner(self.array):
                self.type, n_bytes = self.copy()
                self.copied += n_bytes
            self.array = array
            if self.block > 1 and block_axis(array, self.block) is None:
                self.cuts_a_block = True
                break

    @property
    def block(self):
        return GGML_QUANT_SIZES[GGMLQuantizationType[self.type]][0]

    @property
    def block_bytes(self):
        return GGML_QUANT_SIZES[GGMLQuantizationType[self.type]][1]

    def copy(self):
        """The type and size of a contiguous copy."""
        if self.block > 1 and block_axis(self.array.squeeze(), self.block) != self.array.squeeze().ndim - 1:
            return "F32", self.array.size * 4
        return self.type, self.array.size // self.block * self.block_bytes

    @property
    def args(self):
        return ["layout", "--shape", listed(self.shape), "--view", ".".join(self.steps), "--type", self.first_type]


def compare_with_numpy(case, got):
    array = case.array
    assert (got["type"], got["shape"], got["copied_bytes"]) == (case.type, list(array.shape), case.copied)
    assert got["contiguous"] == array.flags.c_contiguous
    assert got["accepts"]["contiguous-op"] == got["accepts"]["split-transfer"] == array.flags.c_contiguous
    assert got["copy_bytes"] == (0 if array.flags.c_contiguous else case.copy()[1])
    if not array.size:  # its strides lead nowhere, and NumPy's differ from one release to the next
        assert (takers(got), got["extent_bytes"]) == (CONSUMERS, 0)
        return
    at = addresses(array)
    assert (got["strides"], got["offset"]) == (list(array.strides), at.min())
    assert got["extent_bytes"] == (at.max() - at.min() + 1) // case.block * case.block_bytes
    assert got["accepts"]["strided-gemm"] == some_gemm_reads(array, packed=False)
    assert got["accepts"]["packed-gemm"] == some_gemm_reads(array, packed=True)
    corners = array[..., 0, 0] if array.ndim > 2 else array[..., None][:0]
    flat = corners.reshape(-1)
    assert got["batch"]["collapses"] == (not flat.size or owner(flat) is owner(array))
    assert (not got["findings"]) == got["batch"]["collapses"]
    if case.block > 1:
        blocks, axis = got["blocks"], block_axis(array, case.block)
        walked = sum(i * stride for i, stride in zip(np.indices(blocks["shape"]), blocks["strides"], strict=True))
        assert blocks["dimension"] == axis
        assert np.array_equal(
            blocks["offset"] + walked, at.take(range(0, at.shape[axis], case.block), axis) // case.block
        )


@pytest.mark.parametrize("count", [500, pytest.param(5000, marks=pytest.mark.full)])
def test_random_views_agree_with_numpy(ggufkit, count):
    rng, seen = random.Random(count), Counter()
    for _ in range(count):
        case = Case(rng)
        print(*case.args)
        if case.cuts_a_block:
            assert "would cut a" in ggufkit(*case.args, status=2).stderr
            seen["cut"] += 1
            continue
        got = ggufkit.json(*case.args)
        compare_with_numpy(case, got)
        seen[len(takers(got))] += 1
        seen.update(empty=not case.array.size, copied=case.copied > 0, batch=len(got["findings"]))
        seen.update(decoded=case.type != case.first_type, blocks=case.block > 1 and not got["contiguous"])
    assert all(seen[kind] >= 5 for kind in (0, 1, 2, 4, "cut", "empty", "copied", "batch", "decoded", "blocks")), seen


# ---- Against ggml ----


class GgmlTensor(ctypes.Structure):
    """The start of struct ggml_tensor."""

    _fields_ = (
        ("type", ctypes.c_int),
        ("buffer", ctypes.c_void_p),
        ("ne", ctypes.c_int64 * 4),
        ("nb", ctypes.c_size_t * 4),
    )


class GgmlParams(ctypes.Structure):
    _fields_ = (("mem_size", ctypes.c_size_t), ("mem_buffer", ctypes.c_void_p), ("no_alloc", ctypes.c_bool))


PREDICATES = "contiguous contiguous_1 contiguous_2 contiguous_rows contiguously_allocated transposed permuted".split()  # noqa: SIM905


@pytest.fixture
def ggml(peer):
    """libggml, and a context that holds no data."""
    library = ctypes.CDLL(str(peer.prefix / "lib" / "libggml-base.so"))
    tensor, context, size, count = ctypes.POINTER(GgmlTensor), ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int64
    signatures = {
        "init": (context, GgmlParams),
        "free": (None, context),
        "new_tensor_4d": (tensor, context, ctypes.c_int, *[count] * 4),
        "view_4d": (tensor, context, tensor, *[count] * 4, *[size] * 4),
        "permute": (tensor, context, tensor, *[ctypes.c_int] * 4),
        "nbytes": (size, tensor),
        "row_size": (size, ctypes.c_int, count),
    } | {f"is_{name}": (ctypes.c_bool, tensor) for name in PREDICATES}
    for name, (result, *args) in signatures.items():
        function = getattr(library, f"ggml_{name}")
        function.restype, function.argtypes = result, args
    made = library.ggml_init(GgmlParams(1 << 24, None, True))
    yield library, made
    library.ggml_free(made)


def ggml_says(library, tensor):
    verdicts = {f"is_{name}": getattr(library, f"ggml_is_{name}")(tensor) for name in PREDICATES}
    return {"ne": list(tensor[0].ne), "nb": list(tensor[0].nb), "nbytes": library.ggml_nbytes(tensor), **verdicts}


def test_views_that_ggml_takes_itself_agree(ggufkit, ggml):
    library, context = ggml
    rng, seen = random.Random(1), set()
    orders = list(itertools.permutations(range(4)))
    for _ in range(250):
        kind = GGMLQuantizationType[rng.choice(["F32", "BF16", "I8", "Q4_0", "Q8_0", "Q6_K", "IQ1_S"])]
        units = [GGML_QUANT_SIZES[kind][0], 1, 1, 1]
        whole = [random_size(rng) for _ in units]
        kept = [rng.randint(size > 0 and rng.random() < 0.9, size) if rng.random() < 0.3 else size for size in whole]
        starts = [rng.randint(0, size - length) for size, length in zip(whole, kept, strict=True)]
        whole, kept, starts = (np.multiply(numbers, units).tolist() for numbers in (whole, kept, starts))
        order = rng.choice([orders[0], rng.choice(orders[:6]), rng.choice(orders)])

        base = library.ggml_new_tensor_4d(context, kind, *whole)
        nb = list(base[0].nb)
        offset = library.ggml_row_size(kind, starts[0]) + sum(starts[i] * nb[i] for i in (1, 2, 3))
        offset *= math.prod(kept) > 0
        tensor = library.ggml_permute(context, library.ggml_view_4d(context, base, *kept, *nb[1:], offset), *order)

        steps = [f"narrow({3 - i},{starts[i]},{kept[i]})" for i in sorted(range(4), key=kept.__getitem__)]
        steps.append(f"permute({listed(3 - order.index(3 - i) for i in range(4))})")
        args = ["layout", "--shape", listed(whole[::-1]), "--view", ".".join(steps), "--type", kind.name]
        got, wanted = ggufkit.json(*args), ggml_says(library, tensor)
        assert got["ggml"] == {**wanted, "offset": offset}, args
        if math.prod(kept) and (units[0] == 1 or order[0] == 0):
            assert got["accepts"]["contiguous-op"] == got["accepts"]["split-transfer"] == wanted["is_contiguous"], args
        seen |= {(name, wanted[f"is_{name}"]) for name in PREDICATES}
        seen.add(("empty", wanted["is_contiguous"]) if not math.prod(kept) else ("permuted", True))
    assert len(seen) == 2 * (len(PREDICATES) + 1)


def test_ggml_agrees_on_any_view_of_numpy(ggufkit, ggml):
    """Also of lower rank, reshaped or broadcast, which ggml's own functions cannot all make."""
    library, _ = ggml
    rng, compared = random.Random(2), 0
    for case in (Case(rng) for _ in range(200)):
        if case.cuts_a_block:
            continue
        got, array = ggufkit.json(*case.args), case.array
        if array.ndim > 4:
            assert got["ggml"] is None
            continue
        ne, nb = got["ggml"]["ne"], got["ggml"]["nb"]
        assert ne == [*array.shape[::-1], 1, 1, 1, 1][:4]
        if array.size:
            assert nb[: array.ndim] == [-(-stride // case.block) * case.block_bytes for stride in array.strides[::-1]]
        wanted = ggml_says(library, ctypes.pointer(GgmlTensor(GGMLQuantizationType[case.type], None, (*ne,), (*nb,))))
        assert got["ggml"] == {**wanted, "offset": got["ggml"]["offset"]}, case.args
        if array.size and (case.block == 1 or got["blocks"]["dimension"] == array.ndim - 1):
            assert (got["contiguous"], got["extent_bytes"]) == (wanted["is_contiguous"], wanted["nbytes"]), case.args
            compared += 1
    assert compared > 100

"""Has transformers save and run the cases of family_cases, and llama.cpp's converter convert them. It runs under
PyTorch's Python, as `python -m support.family_peers JOBS.json LLAMA_CPP`, and does all the jobs at once, since
importing is slow. A job's folder gets the checkpoint, and its parent logits.f32 and converter.gguf, or else
error.txt."""

import copy
import importlib
import json
import logging
import re
import sys
import traceback
from pathlib import Path
from typing import Any
from unittest import mock

from .family_cases import Case, all_cases, seeded

# By name, because the Python that checks this file's types has none of them.
torch, transformers, safetensors = map(importlib.import_module, ["torch", "transformers", "safetensors.numpy"])


def random_model(case: Case) -> Any:
    torch.manual_seed(0)
    settings = copy.deepcopy(case.settings())
    config = transformers.AutoConfig.for_model(settings.pop("model_type"), **settings)
    maker = getattr(transformers, case.model_class)
    make = maker.from_config if case.model_class.startswith("Auto") else maker._from_config
    model = make(config, attn_implementation="eager").float().eval()

    # As they start, norms are all alike, biases are zero and attention is flat, which would hide most mistakes.
    for name, weights in model.named_parameters():
        is_norm = name.endswith("weight") and (weights.dim() == 1 or "norm" in name.split(".")[-2])
        weights.copy_(torch.randn_like(weights) * (0.3 if is_norm else 0.125) + (weights if is_norm else 0))
    for name, values in model.named_buffers():
        if name.endswith("bias") and values.is_floating_point() and values.dim() == 1:  # a router's
            values.copy_(torch.randn_like(values) * 0.125)
    if case.adjust:
        case.adjust(model)
    return model


def save(case: Case, folder: Path, tokens: list[int]) -> None:
    weights, file = folder / "model.safetensors", folder / "config.json"
    if case.shapes is None:
        model = random_model(case)
        model.save_pretrained(folder, save_original_format=case.original_format)
        if case.runs_alone and not case.outputs_test:
            results = model(torch.tensor([tokens]), use_cache=False)
            (folder.parent / "logits.f32").write_bytes(results.logits[0].numpy().tobytes())
        if not (case.edit or case.members or case.renames):
            return
        config, tensors = json.loads(file.read_text(encoding="utf-8")), safetensors.load_file(weights)
    else:
        config, tensors = copy.deepcopy(case.settings()), seeded(case.shapes)
    config = {key: it for key, it in (config | case.members).items() if it is not None or key not in case.members}
    for pattern, replacement in case.renames.items():
        tensors = {re.sub(pattern, replacement, name): array for name, array in tensors.items()}
    if case.edit:
        case.edit(config, tensors)
    safetensors.save_file({name: array.copy() for name, array in tensors.items()}, weights, {"format": "pt"})
    file.write_text(json.dumps(config, indent=2), encoding="utf-8")


def convert(case: Case, folder: Path) -> None:
    """Runs the converter's command line. It knows a tokenizer by its hash, so it cannot know a tiny one."""
    for name in [name for name in sys.modules if name.split(".")[0] in ("convert_hf_to_gguf", "conversion", "gguf")]:
        del sys.modules[name]  # a run leaves its options and its tensors' names in the classes
    command, conversion = map(importlib.import_module, ["convert_hf_to_gguf", "conversion"])

    prepare = conversion.TextModel.prepare_metadata

    def prepare_metadata(model: Any, vocab_only: bool) -> None:
        model.get_vocab_base_pre = lambda _: case.tokenizer
        if not case.compares_vocabulary:
            model.set_vocab = lambda: None
        prepare(model, vocab_only)

    # If transformers cannot load config.json, the converter reads the file as it is.
    loader = mock.Mock(side_effect=ValueError) if case.converter_reads_file else transformers.AutoConfig.from_pretrained
    arguments = [folder, "--outtype", "f32", "--no-lazy", "--outfile", folder.parent / "converter.gguf"]
    with (
        mock.patch.object(sys, "argv", ["converter", *map(str, arguments), *case.converter_options]),
        mock.patch.object(conversion.TextModel, "prepare_metadata", prepare_metadata),
        mock.patch.object(conversion.base, "AutoConfig", mock.Mock(from_pretrained=loader)),
    ):
        command.main()


def main() -> None:
    sys.path[:0] = [sys.argv[2], str(Path(sys.argv[2], "gguf-py"))]
    logging.basicConfig(level=logging.ERROR)
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    for job in json.loads(Path(sys.argv[1]).read_text(encoding="utf-8")):
        case, folder = all_cases()[job["name"]], Path(job["folder"])
        try:
            save(case, folder, job["tokens"])
            if not case.no_converter:
                convert(case, folder)
        except (Exception, SystemExit):  # which fails this case's tests, and no others
            (folder.parent / "error.txt").write_text(traceback.format_exc(), encoding="utf-8")


if __name__ == "__main__":
    main()

"""Has other programs read quantized checkpoints. It runs under PyTorch's Python, as
`python -m support.quantized_peers JOBS.json LLAMA_CPP`. Beside a job's folder, llama.cpp's converter writes
converter.gguf, and the libraries write the decoded matrices to decoded.safetensors."""

import importlib
import json
import logging
import sys
from pathlib import Path
from typing import Any
from unittest import mock

# By name, because the Python that checks this file's types has neither.
torch, safetensors = map(importlib.import_module, ["torch", "safetensors.torch"])


def run_converter(name: str, *arguments: object) -> None:
    """Runs one of llama.cpp's scripts. It knows a tokenizer by its hash, so it cannot know a tiny one."""
    conversion = importlib.import_module("conversion")
    with (
        mock.patch.object(sys, "argv", [name, *map(str, arguments)]),
        mock.patch.object(conversion.TextModel, "get_vocab_base_pre", return_value="llama-bpe"),
    ):
        importlib.import_module("runpy").run_module(name, run_name="__main__")


def by_transformers(_: dict[str, Any], tensors: dict[str, Any]) -> Any:
    reader = importlib.import_module("transformers.integrations.finegrained_fp8").Fp8Dequantize(None)
    return reader._dequantize_one(tensors.pop("weight"), *tensors.values(), torch.float32)


def by_compressed_tensors(settings: dict[str, Any], tensors: dict[str, Any]) -> Any:
    library = importlib.import_module("compressed_tensors")
    scheme = library.quantization.QuantizationScheme.model_validate(settings["config_groups"]["group_0"])
    if tensors["weight_scale"].is_floating_point():  # or else it rounds the weights to the scales' type
        tensors["weight_scale"] = tensors["weight_scale"].float()
    return library.compressors.BaseCompressor.get_value_from_registry(settings["format"]).decompress(tensors, scheme)[
        "weight"
    ]


def decode(folder: Path, judge: str) -> None:
    settings = json.loads((folder / "config.json").read_text(encoding="utf-8"))["quantization_config"]
    modules: dict[str, dict[str, Any]] = {}
    for name, tensor in safetensors.load_file(folder / "model.safetensors").items():
        modules.setdefault(name.rpartition(".")[0], {})[name.rpartition(".")[2]] = tensor
    read = by_transformers if judge == "transformers" else by_compressed_tensors
    decoded = {
        f"{name}.weight": read(settings, own).float().contiguous() for name, own in modules.items() if len(own) > 1
    }
    safetensors.save_file(decoded, folder.parent / "decoded.safetensors")


def main() -> None:
    sys.path[:0] = [sys.argv[2], str(Path(sys.argv[2], "gguf-py"))]
    logging.basicConfig(level=logging.ERROR)
    torch.set_num_threads(1)
    for job in json.loads(Path(sys.argv[1]).read_text(encoding="utf-8")):
        folder = Path(job["folder"])
        if job["judge"] == "converter":
            out = folder.parent / "converter.gguf"
            run_converter("convert_hf_to_gguf", folder, "--outtype", job["type"], "--no-lazy", "--outfile", out)
        else:
            decode(folder, job["judge"])


if __name__ == "__main__":
    main()

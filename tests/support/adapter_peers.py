"""Has PEFT make an adapter for cases of family_cases, and merge it. It runs under PyTorch's Python, as
`python -m support.adapter_peers JOBS.json LLAMA_CPP`. A job's folder gets the checkpoints "base/model" and
"merged/model", "adapter", the merged model's logits in merged/logits.f32, and perhaps converter.gguf."""

import importlib
import json
import logging
import sys
import traceback
import warnings
from pathlib import Path
from typing import Any
from unittest import mock

from . import family_peers
from .family_cases import all_cases
from .quantized_peers import run_converter

# By name, because the Python that checks this file's types has neither.
torch, peft = map(importlib.import_module, ["torch", "peft"])


def linear_modules(model: Any) -> list[str]:
    """Those of the language model's layers, except one of Mamba's that PEFT refuses."""
    is_mamba = model.config.model_type in ("mamba", "mamba2", "falcon_mamba", "falcon_h1", "nemotron_h")
    return [
        name
        for name, module in model.named_modules()
        if type(module).__name__ in ("Linear", "Conv1D") and any(it in name for it in ("layers.", ".h."))
        if not any(it in name for it in ("vis", "audio")) and not (is_mamba and name.endswith("out_proj"))
    ]


def make(job: dict[str, Any]) -> None:
    case, folder = all_cases()[job["case"]], Path(job["folder"])
    family_peers.save(case, folder / "base/model", job["tokens"])
    model = family_peers.random_model(case)
    settings = {"r": 4, "lora_alpha": 6, **job["settings"]}
    left_out = tuple(settings.pop("without", []))
    modules = [name for name in linear_modules(model) if not name.endswith(left_out)]
    settings["target_modules"] = modules + settings.get("target_modules", [])
    stacks = [name for name, it in model.named_parameters() if ".experts." in name and it.dim() == 3]
    stacks = [name for name in stacks if not name.endswith(left_out)]
    adapted = peft.get_peft_model(model, peft.LoraConfig(**settings, target_parameters=stacks or None)).eval()
    for name, weights in adapted.named_parameters():
        if weights.requires_grad:
            weights.copy_(torch.randn_like(weights) / 12 + (0 if ".lora_" in name else weights))
    adapted.save_pretrained(folder / "adapter")
    with mock.patch.object(family_peers, "random_model", return_value=adapted.merge_and_unload()):
        family_peers.save(case, folder / "merged/model", job["tokens"])
    if job["converts"]:
        options = ["--base", folder / "base/model", "--no-lazy", "--outfile", folder / "converter.gguf"]
        run_converter("convert_lora_to_gguf", folder / "adapter", *options)


def main() -> None:
    sys.path[:0] = [sys.argv[2], str(Path(sys.argv[2], "gguf-py"))]
    logging.basicConfig(level=logging.ERROR)
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    for job in json.loads(Path(sys.argv[1]).read_text(encoding="utf-8")):
        try:
            make(job)
        except (Exception, SystemExit):  # which fails this job's tests, and no others
            Path(job["folder"], "error.txt").write_text(traceback.format_exc(), encoding="utf-8")


if __name__ == "__main__":
    main()

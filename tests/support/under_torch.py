"""Makes checkpoints with transformers, and records the logits and last hidden states that it computes. It runs under
PyTorch's Python, as `python under_torch.py JOBS.json`, and does all the jobs at once, since importing is slow."""

import importlib
import json
import sys
from pathlib import Path
from typing import Any

# By name, because the Python that checks this file's types has neither.
torch, transformers = map(importlib.import_module, ["torch", "transformers"])


def make(job: dict[str, Any]) -> None:
    folder, settings = Path(job["folder"]), dict(job["config"])
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(settings.pop("model_type"), **settings)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").float().eval()

    # As they start, norms are all alike, biases are zero and attention is flat, which would hide most mistakes.
    for name, weights in model.named_parameters():
        is_norm = weights.dim() == 1 and name.endswith("weight")
        weights.copy_(torch.randn_like(weights) * (0.3 if is_norm else 0.125) + (weights if is_norm else 0))
    model.save_pretrained(folder, max_shard_size="200KB", save_original_format=not job["stacked"])
    results = model(torch.tensor([job["tokens"]]), output_hidden_states=True)
    (folder / "logits.f32").write_bytes(results.logits[0].numpy().tobytes())
    (folder / "hidden.f32").write_bytes(results.hidden_states[-1][0].numpy().tobytes())


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    for each in json.loads(Path(sys.argv[1]).read_text(encoding="utf-8")):
        make(each)

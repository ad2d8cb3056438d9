"""Records what trained models of the hub compute in transformers. It runs under PyTorch's Python, as
`python answers.py JOB.json`, and writes answer.json and logits.f32 beside that file."""

import importlib
import json
import sys
from pathlib import Path

# By name, because the Python that checks this file's types has neither.
torch, transformers = map(importlib.import_module, ["torch", "transformers"])


def main(path: Path) -> None:
    job = json.loads(path.read_text(encoding="utf-8"))
    tokenizer = transformers.AutoTokenizer.from_pretrained(job["model"])
    model = transformers.AutoModelForCausalLM.from_pretrained(job["model"], dtype=job["dtype"]).eval()
    tokens = tokenizer(job["text"]).input_ids
    path.with_name("logits.f32").write_bytes(model(torch.tensor([tokens])).logits[0].float().numpy().tobytes())
    prompt = tokenizer.apply_chat_template(job["chat"], add_generation_prompt=True, return_tensors="pt")
    reply = model.generate(**prompt, max_new_tokens=job["length"], do_sample=False)[0, prompt.input_ids.shape[1] :]
    answer = {"tokens": tokens, "reply": tokenizer.decode(reply, skip_special_tokens=True)}
    path.with_name("answer.json").write_text(json.dumps(answer), encoding="utf-8")


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    main(Path(sys.argv[1]))

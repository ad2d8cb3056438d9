"""Has transformers run encoders. It runs under PyTorch's Python, as `python -m support.encoder_peers JOBS.json`, and
prints a result for each job: a case of family_cases with its tokens, or a published model with its texts."""

import json
import sys
from pathlib import Path
from typing import Any

from .family_cases import all_cases
from .family_peers import random_model, torch, transformers


def run_case(name: str, tokens: list[int], answer: list[int]) -> Any:
    """The hidden states, a classifier's scores, or a decoder's logits along `answer`."""
    case = all_cases()[name]
    model = random_model(case)
    if case.model_class.endswith("ForConditionalGeneration"):
        return model(torch.tensor([tokens]), decoder_input_ids=torch.tensor([[0, *answer]])).logits[0].tolist()
    if case.model_class.endswith("ForSequenceClassification"):
        return model(torch.tensor([tokens])).logits.tolist()
    encoder = model.base_model if "For" in case.model_class else model
    return encoder(torch.tensor([tokens])).last_hidden_state[0].tolist()


def run_published(name: str, model_class: str, texts: list[list[str]]) -> Any:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = getattr(transformers, model_class).from_pretrained(name, dtype=torch.float32).eval()
    results = []
    for text in texts:
        inputs = tokenizer(*text, return_tensors="pt")
        result = {"tokens": inputs["input_ids"][0].tolist()}
        if model.config.is_encoder_decoder:
            answer = model.generate(**inputs, max_new_tokens=16, do_sample=False, num_beams=1)
            result |= {"answer": answer[0, 1:].tolist(), "said": tokenizer.decode(answer[0], skip_special_tokens=True)}
            result["outputs"] = model(**inputs, decoder_input_ids=answer).logits[0].tolist()
        elif model_class == "AutoModel":
            result["outputs"] = model(**inputs).last_hidden_state[0].tolist()
        else:  # llama.cpp has no token types
            result |= {"outputs": model(inputs["input_ids"]).logits.tolist(), "typed": model(**inputs).logits.tolist()}
        results.append(result)
    return results


def main() -> None:
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    jobs = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))
    print(json.dumps([run_published(**job) if "texts" in job else run_case(**job) for job in jobs]))


if __name__ == "__main__":
    main()

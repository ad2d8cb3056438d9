"""Has transformers encode a picture and a sound with each checkpoint, and llama.cpp's converter convert its projector.
It runs under PyTorch's Python, as `python -m support.projector_peers JOBS.json LLAMA_CPP`. A job's folder has
picture.npy, and gets picture.f32, converter.gguf and perhaps sound.f32, or else error.txt. A job with a question gets
answer.json in their place."""

import importlib
import inspect
import json
import logging
import sys
import traceback
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

# By name, because the Python that checks this file's types has none of them.
torch, transformers, images = map(importlib.import_module, ["torch", "transformers", "PIL.Image"])


def features(method: Any, inputs: Any) -> Any:
    """The embeddings in one matrix, with those for further layers beside them, as llama.cpp has them."""
    taken = inspect.signature(method).parameters
    result = method(**{name: value for name, value in inputs.items() if name in taken}, return_dict=True)
    parts = [result.pooler_output, *(getattr(result, "deepstack_features", None) or [])]
    joined = [part if torch.is_tensor(part) else torch.cat(list(part)) for part in parts]
    return torch.cat([part.flatten(0, -2) for part in joined], 1)


def prepare(checkpoint: Path, config: Any, picture: Any) -> Any:
    settings = json.loads((checkpoint / "preprocessor_config.json").read_text(encoding="utf-8"))
    if processor := getattr(transformers, settings["image_processor_type"] + "Pil", None):
        return processor.from_pretrained(checkpoint)([images.fromarray(picture)], return_tensors="pt")
    # The other processors need torchvision. At this size they only cut a picture into rows of square patches.
    side = getattr(config, "model_patch_size", config.patch_size)
    height, width = picture.shape[0] // side, picture.shape[1] // side
    values = torch.tensor((picture / 255 - settings["image_mean"]) / settings["image_std"]).float()
    return {
        "pixel_values": values.reshape(height, side, width, side, 3).transpose(1, 2).reshape(1, height * width, -1),
        "image_position_ids": torch.tensor([[[x, y] for y in range(height) for x in range(width)]]),
        "spatial_shapes": torch.tensor([[height, width]]),
        "pixel_attention_mask": torch.ones(1, height * width),
    }


def encode(checkpoint: Path, folder: Path) -> None:
    model = transformers.AutoModelForImageTextToText.from_pretrained(checkpoint, attn_implementation="eager").eval()
    picture = np.load(folder / "picture.npy")
    found = features(model.model.get_image_features, prepare(checkpoint, model.config.vision_config, picture))
    if (
        model.config.vision_config.model_type == "pixtral"
    ):  # llama.cpp's encoder also gives the token that ends each row but the last
        token = transformers.AutoTokenizer.from_pretrained(checkpoint).convert_tokens_to_ids("[IMG_BREAK]")
        side = model.config.vision_config.patch_size * getattr(model.config, "spatial_merge_size", 1)
        ending = model.get_input_embeddings().weight[token][None]
        found = torch.cat([part for row in found.split(picture.shape[1] // side) for part in (row, ending)])[:-1]
    found.numpy().tofile(folder / "picture.f32")
    if getattr(model.config, "audio_config", None):
        extractor = getattr(transformers, type(model.config).__name__.replace("Config", "AudioFeatureExtractor"))()
        inputs = extractor([np.load(folder / "sound.npy")], sampling_rate=16000, return_tensors="pt")
        features(model.model.get_audio_features, inputs).numpy().tofile(folder / "sound.f32")


def convert(checkpoint: Path, folder: Path) -> None:
    arguments = [checkpoint, "--mmproj", "--outtype", "f32", "--no-lazy", "--outfile", folder / "converter.gguf"]
    with mock.patch.object(sys, "argv", ["converter", *map(str, arguments)]):
        importlib.import_module("convert_hf_to_gguf").main()


def answer(checkpoint: Path, folder: Path, question: str) -> None:
    model = transformers.AutoModelForImageTextToText.from_pretrained(checkpoint, dtype=torch.float32).eval()
    processor = transformers.AutoProcessor.from_pretrained(checkpoint)
    turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": question}]}
    prompt = processor.apply_chat_template([turn], add_generation_prompt=True)
    picture = images.fromarray(np.load(folder / "picture.npy"))
    inputs = processor(text=prompt, images=[picture], return_tensors="pt", size={"longest_edge": 1024})
    tokens = model.generate(**inputs, do_sample=False, max_new_tokens=16)[0, inputs["input_ids"].shape[1] :]
    (folder / "answer.json").write_text(json.dumps(processor.decode(tokens, skip_special_tokens=True)), "utf-8")
    features(model.model.get_image_features, inputs).numpy().tofile(folder / "picture.f32")


def main() -> None:
    sys.path[:0] = [sys.argv[2], str(Path(sys.argv[2], "gguf-py"))]
    logging.basicConfig(level=logging.ERROR)
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    for job in json.loads(Path(sys.argv[1]).read_text(encoding="utf-8")):
        checkpoint, folder = Path(job["checkpoint"]), Path(job["folder"])
        try:
            if job["question"]:
                answer(checkpoint, folder, job["question"])
            else:
                encode(checkpoint, folder)
                convert(checkpoint, folder)
        except (Exception, SystemExit):  # which fails this case's tests, and no others
            (folder / "error.txt").write_text(traceback.format_exc(), encoding="utf-8")


if __name__ == "__main__":
    main()

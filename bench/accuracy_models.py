"""Exports three pretrained models with labelled test data. It needs torch, transformers and pillow.

For each it writes NAME.onnx, NAME.calibration.npz with 32 input sets, and NAME.test.npz with further ones and their
labels. The folder of data is not a part of this project. It holds:

  sst2.tsv       the development set of the Stanford Sentiment Treebank: a sentence, a tab and a label on each line
  wikitext2.txt  the start of WikiText-2's validation set
  images/        ImageNet pictures of 224 by 224 pixels, each named CLASS.jpg
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers as hf
from PIL import Image

CALIBRATION_SETS = 32
WINDOWS, WINDOW_LENGTH = 16, 256
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
TEXT_INPUTS = ["input_ids", "attention_mask"]
Samples = list[tuple[dict[str, np.ndarray], Any]]


class Logits(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, names: list[str], **options: Any) -> None:
        super().__init__()
        self.model, self.names, self.options = model.eval(), names, options

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(**dict(zip(self.names, inputs, strict=True)), **self.options).logits


def sentiment(repository: str, data: Path) -> tuple[Logits, Samples]:
    tokenizer = hf.AutoTokenizer.from_pretrained(repository)
    rows = [line.rsplit("\t", 1) for line in (data / "sst2.tsv").read_text(encoding="utf-8").splitlines()]
    samples = [({name: np.array([tokenizer(text)[name]]) for name in TEXT_INPUTS}, [int(y)]) for text, y in rows]
    return Logits(hf.AutoModelForSequenceClassification.from_pretrained(repository), TEXT_INPUTS), samples


def language(repository: str, data: Path) -> tuple[Logits, Samples]:
    text = (data / "wikitext2.txt").read_text(encoding="utf-8")
    ids = np.array(hf.AutoTokenizer.from_pretrained(repository)(text)["input_ids"])
    mask = np.ones((1, WINDOW_LENGTH), np.int64)
    windows = (ids[index * WINDOW_LENGTH :][: WINDOW_LENGTH + 1] for index in range(CALIBRATION_SETS + WINDOWS))
    samples = [({"input_ids": each[None, :-1], "attention_mask": mask}, each[1:]) for each in windows]
    model = hf.AutoModelForCausalLM.from_pretrained(repository, dtype=torch.float32)
    return Logits(model, TEXT_INPUTS, use_cache=False), samples


def images(repository: str, data: Path) -> tuple[Logits, Samples]:
    def pixels(path: Path) -> np.ndarray:
        return ((np.asarray(Image.open(path)) / 255 - MEAN) / DEVIATION).transpose(2, 0, 1)[None].astype(np.float32)

    paths = sorted((data / "images").glob("*.jpg"))
    np.random.default_rng(0).shuffle(paths)
    samples = [({"pixel_values": pixels(path)}, [int(path.stem)]) for path in paths]
    return Logits(hf.AutoModelForImageClassification.from_pretrained(repository), ["pixel_values"]), samples


MODELS = {
    "distilbert": (sentiment, "distilbert/distilbert-base-uncased-finetuned-sst-2-english"),
    "resnet50": (images, "microsoft/resnet-50"),
    "smollm2": (language, "HuggingFaceTB/SmolLM2-135M-Instruct"),
}


def save(path: Path, samples: Samples) -> None:
    arrays = {f"{index}/in/{name}": each for index, (feed, _) in enumerate(samples) for name, each in feed.items()}
    np.savez(path, **arrays, **{f"{index}/label": np.asarray(label) for index, (_, label) in enumerate(samples)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name, (load, repository) in MODELS.items():
        model, samples = load(repository, arguments.data)
        feed, path = samples[0][0], arguments.folder / f"{name}.onnx"
        axes = {key: {0: "batch"} if each.ndim == 4 else {0: "batch", 1: "seq"} for key, each in feed.items()}
        inputs = tuple(map(torch.from_numpy, feed.values()))
        settings = {"input_names": list(feed), "output_names": ["logits"], "dynamic_axes": axes, "opset_version": 17}
        with torch.no_grad():
            torch.onnx.export(model, inputs, str(path), dynamo=False, **settings)
        save(path.with_suffix(".calibration.npz"), samples[:CALIBRATION_SETS])
        save(path.with_suffix(".test.npz"), samples[CALIBRATION_SETS:])


if __name__ == "__main__":
    main()

"""Fetches pretrained ONNX models from Hugging Face into a folder: python bench/pretrained.py FOLDER"""

import sys
from pathlib import Path

MODELS = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
}
GENERATED_NODES = 1000


def fetch(names: list[str], folder: Path) -> list[Path]:
    """The models that could be had. With none, as without a network, one generated transformer."""
    from huggingface_hub import hf_hub_download

    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for name in names:
        try:
            source = hf_hub_download(*MODELS[name])
        except Exception as error:
            print(f"Could not fetch {MODELS[name][0]} ({type(error).__name__}).")
            continue
        paths.append(folder / f"{name}.onnx")
        paths[-1].unlink(missing_ok=True)
        paths[-1].symlink_to(source)
    if not paths:
        from synthetic_graphs import write

        print("Using a generated transformer instead.")
        paths.append(folder / "generated.onnx")
        write("transformer", GENERATED_NODES, paths[-1])
    return paths


if __name__ == "__main__":
    fetch(list(MODELS), Path(sys.argv[1]))

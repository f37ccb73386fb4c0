"""Ships a model of each format, and a quantised one: python tools/demo.py FOLDER"""

import os
import shlex
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "bench"))
from pretrained import fetch


def tensorflow_models(folder: Path) -> list[Path]:
    """A small image classifier, as a SavedModel and as TFLite."""
    import tensorflow as tf

    layers = tf.keras.layers
    tf.keras.utils.set_random_seed(0)
    x = image = tf.keras.Input((96, 96, 3), name="image")
    for width in (16, 32, 64):
        x = layers.ReLU(6)(layers.BatchNormalization()(layers.SeparableConv2D(width, 3, 2, padding="same")(x)))
    model = tf.keras.Model(image, layers.Dense(10, "softmax")(layers.GlobalAveragePooling2D()(x)))
    saved, lite = folder / "classifier_saved", folder / "classifier_lite.tflite"
    model.export(str(saved), verbose=False)
    lite.write_bytes(tf.lite.TFLiteConverter.from_saved_model(str(saved)).convert())
    return [saved, lite]


def ship(model: Path, *flags: str, ending: str = "shipped") -> None:
    command = ["graphlathe", "ship", str(model), "-o", str(model.with_name(f"{model.stem}.{ending}.onnx")), *flags]
    print(f"\n$ {shlex.join(command)}", flush=True)
    if status := subprocess.run(command).returncode:
        sys.exit(status)


def main() -> None:
    os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", TF_ENABLE_ONEDNN_OPTS="0")
    folder = Path(sys.argv[1])
    (encoder,) = fetch(["minilm"], folder)
    ship(encoder)
    ship(encoder, "--quantize", "int8", ending="int8")
    print("\nBuilding a Keras classifier with TensorFlow ...", flush=True)
    for model in tensorflow_models(folder):
        ship(model)


if __name__ == "__main__":
    main()

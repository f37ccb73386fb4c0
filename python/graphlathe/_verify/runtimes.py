"""An ONNX file on OpenVINO or on OpenCV, as their users run it."""

import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

Run = Callable[[Mapping[str, np.ndarray]], list[np.ndarray]]


def import_runtime(target: str) -> Any:
    # Importing OpenVINO would send a report, if it found that package.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    return importlib.import_module("cv2" if target == "opencv" else target)


def load_openvino(path: str, outputs: Sequence[str]) -> Run:
    # On some processors it would compute in bfloat16, and quantise what is multiplied with integer weights.
    settings = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0"}
    compiled = import_runtime("openvino").Core().compile_model(path, "CPU", settings)

    def run(feed: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        # It drops an input that nothing reads, and renames one that it passes straight to an output.
        names = [next((name for name in port.get_names() if name in feed), None) for port in compiled.inputs]
        others = (name for name in feed if name not in names)
        results = compiled([feed[name or next(others)] for name in names])
        return [np.array(results[index]) for index in range(len(outputs))]

    return run


def load_opencv(path: str, outputs: Sequence[str]) -> Run:
    cv2 = import_runtime("opencv")
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    net = cv2.dnn.readNetFromONNX(path)

    def run(feed: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        for name, data in feed.items():
            net.setInput(data, name)
        return [np.array(result) for result in net.forward(list(outputs))]

    return run


LOADERS = {"openvino": load_openvino, "opencv": load_opencv}

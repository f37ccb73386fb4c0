"""The command lines of the simplifiers. `cp` leaves the model as it is: the floor for time, and the figures before."""

import importlib.util
import sys
from pathlib import Path

from measuring import GRAPHLATHE

_ONNXSCRIPT = (
    "import sys, onnx_ir as ir, onnxscript.optimizer as o; ir.save(o.optimize(ir.load(sys.argv[1])), sys.argv[2])"
)
_ORT = """import sys, onnxruntime as rt
o = rt.SessionOptions(); o.optimized_model_filepath = sys.argv[2]
o.graph_optimization_level = rt.GraphOptimizationLevel.ORT_ENABLE_BASIC; rt.InferenceSession(sys.argv[1], o)"""

# By name: the module that it needs, and its command.
TOOLS: dict[str, tuple[str, list[object]]] = {
    "cp": ("", ["cp", "IN", "OUT"]),
    "graphlathe": ("", [GRAPHLATHE, "simplify", "IN", "-o", "OUT"]),
    "onnxsim": ("onnxsim", [sys.executable, "-m", "onnxsim", "IN", "OUT"]),
    "onnxslim": ("onnxslim", [sys.executable, "-m", "onnxslim", "IN", "OUT"]),
    "onnxscript": ("onnxscript", [sys.executable, "-c", _ONNXSCRIPT, "IN", "OUT"]),
    "ort-basic": ("onnxruntime", [sys.executable, "-c", _ORT, "IN", "OUT"]),
}


def available(names: str) -> list[str]:
    """Those of a comma-separated list that are installed."""
    if unknown := set(names.split(",")) - TOOLS.keys():
        sys.exit(f"no such tool: {', '.join(unknown)}; there are {', '.join(TOOLS)}")
    missing = [name for name in names.split(",") if TOOLS[name][0] and not importlib.util.find_spec(TOOLS[name][0])]
    if missing:
        print(f"Not installed: {', '.join(missing)}")
    return [name for name in names.split(",") if name not in missing]


def command(tool: str, source: Path, result: Path) -> list[object]:
    return [source if word == "IN" else result if word == "OUT" else word for word in TOOLS[tool][1]]

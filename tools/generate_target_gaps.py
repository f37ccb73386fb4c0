"""Writes what a runtime fails on: python tools/generate_target_gaps.py openvino|opencv|tensorrt [operators.md]

OpenVINO and OpenCV are tried on ONNX's backend tests, on variants of those, and on tools/probes.onnxtxt. `lathe_facts`
of the build in LATHE_BUILD says how each of their nodes uses its operator. A gap is an operator, or one or two phrases
on its use, that only failing cases have. The table is a few such gaps that explain the failures, the plainest first.

TensorRT needs a GPU, so its gaps are read from docs/operators.md of the project onnx-tensorrt.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib.metadata import version
from itertools import combinations, takewhile
from pathlib import Path

import probing
from generate_operators import NUMBERS, SOURCE, all_schemas
from onnx import defs, helper

Gap = tuple[str, ...]  # The operator, and up to two phrases.
PROFILES = {"openvino": ("OpenVino", "OpenVINO"), "opencv": ("OpenCv", "OpenCV"), "tensorrt": ("TensorRt", "TensorRT")}
PACKAGES = {"openvino": "openvino", "opencv": "opencv-python-headless"}
BOUNDARY = ("input", "output")
# A model of these would be refused for one odd result, such as another choice among equal elements.
EVERYDAY = re.compile(
    r"(on|with) (float32|int64|int32|bool)$|of rank|without |with \w+ of |with (computed|constant) |with round_mode .up"
)


def possible_gaps(models: Iterable[bytes]) -> Iterator[set[Gap]]:
    """For each model, all that it has."""
    facts = Path(os.environ.get("LATHE_BUILD", SOURCE.parent / "build/dev"), "lathe_facts")
    with (
        subprocess.Popen([facts], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as printer,
        tempfile.TemporaryDirectory() as folder,
    ):
        for model in models:
            (path := Path(folder, "case.onnx")).write_bytes(model)
            print(json.dumps({"path": str(path)}), file=printer.stdin, flush=True)
            gaps: set[Gap] = set()
            for node in json.loads("".join(takewhile(str.strip, printer.stdout))):
                op, usage = node["op"], sorted(node["usage"], key=lambda phrase: not phrase.startswith(("on ", "of ")))
                gaps |= {(op,), *((op, phrase) for phrase in usage), *((op, *pair) for pair in combinations(usage, 2))}
                if op not in BOUNDARY:
                    gaps |= {
                        ("*", phrase) for phrase in usage if re.fullmatch(r"with (\w+\d\w*|string|an? \w+)", phrase)
                    }
            yield gaps


def doubt(gap: Gap) -> float:
    """How many times as many failures it must explain as the plainest kind, to be preferred."""
    return 1 + sum(1.5 if EVERYDAY.match(phrase) else 0.5 for phrase in gap[1:]) + 2 * (len(gap) == 3)


@dataclass
class Failure:
    test: str  # The backend test that the case is, or is a variant of.
    gaps: set[Gap]
    differs: bool
    is_minimal: bool  # It is one node, or a probe.


def explain(failing: list[Failure], passing: set[Gap]) -> Iterator[Gap]:
    explained_by = defaultdict(set)
    for case, failure in enumerate(failing):
        for gap in failure.gaps - passing:
            explained_by[gap].add(case)

    def is_credible(gap: Gap) -> bool:
        """An everyday use is blamed only where it stands alone, and fails outright or in several tests."""
        if not any(EVERYDAY.match(phrase) for phrase in gap[1:]):
            return True
        alone = [failing[case] for case in explained_by[gap] if failing[case].is_minimal]
        is_plain = all(EVERYDAY.match(phrase) for phrase in gap[1:])
        return any(not each.differs for each in alone) or len({each.test for each in alone}) >= 2 + 2 * is_plain

    left = {gap: set(cases) for gap, cases in sorted(explained_by.items()) if is_credible(gap)}
    while left:
        best = max(left, key=lambda gap: len(left[gap]) / doubt(gap))
        yield best
        done = left[best]
        left = {gap: rest for gap, cases in left.items() if (rest := cases - done)}


def probed_gaps(runtime: str) -> set[Gap]:
    cases = probing.all_cases()
    failing, passing = [], set()
    verdicts = probing.failures(runtime, cases)
    for case, gaps, failure in zip(cases, possible_gaps(each.encoded for each in cases), verdicts, strict=True):
        if failure:
            differs = failure == probing.DIFFERS
            is_minimal = len(case.model().graph.node) == 1 or not case.name.startswith("test_")
            failing.append(Failure(case.name.partition(" with ")[0].partition(" in ")[0], gaps, differs, is_minimal))
        else:
            passing |= gaps
    return set(explain(failing, passing))


TENSORRT_TYPES = {
    "FP32": "float32 float64",
    "FP16": "float16",
    "BF16": "bfloat16",
    "FP8": "float8_e4m3fn",
    "FP4": "float4_e2m1fn",
}
# Words of a restriction in the list, and the uses that they rule out.
TENSORRT_RESTRICTIONS = {
    r"`(\w+)` must be (?:a build-time constant|an initializer|resolvable to a constant)": [r"with computed \1"],
    r"`axes` must be resolvable": ["without axes"],
    r"`dilations` must be empty or all ones": ["with dilations"],
    r"`Indices` output tensor unsupported": ["giving Indices"],
    r"`(input_forget|layout)` attribute must be 0": [r"with \1"],
    r"`reduction` other than `none`": [f'with reduction "{kind}"' for kind in ("add", "mul", "max", "min")],
    r"`sorted` must be 1": ["with sorted"],
    r"zero_point` must be": ["with a zero point other than 0"],
    r"must have the same rank": ["with branches of different ranks"],
    r"Only the first output": ["giving Mean", "giving InvStdDev"],
    r"must be 4D": ["of rank 3", "of rank 5"],
    r"`past_key`, `past_value` and `nonpad_kv_seqlen` inputs are unsupported": [
        "with past_key",
        "with nonpad_kv_seqlen",
    ],
    r"`qk_matmul_output` outputs are unsupported": ["giving present_key", "giving qk_matmul_output"],
    r"`softcap` attributes are unsupported": ["with softcap"],
    r"Antialiasing is not supported": ["with antialias"],
    r"Supported aspect ratio policy: `stretch`": [
        f'with keep_aspect_ratio_policy "{policy}"' for policy in ("not_larger", "not_smaller")
    ],
    r"Supported resize modes: `nearest`, `linear`\.": ['with mode "cubic"'],
    r"Supported resize transformation modes": [
        f'with coordinate_transformation_mode "{mode}"' for mode in ("tf_crop_and_resize", "half_pixel_symmetric")
    ],
}


def data_types(schema: defs.OpSchema) -> set[str]:
    data = schema.inputs[schema.name == "Where"] if schema.inputs else schema.outputs[0]
    numbers = (number for name, number in NUMBERS.items() if f"tensor({name})" in data.types)
    return {helper.tensor_dtype_to_np_dtype(number).name.replace("object", "string") for number in numbers}


def listed_gaps(page: str) -> set[Gap]:
    rows = {row[0]: row[1:] for line in page.splitlines() if len(row := re.split(r"\s*\|\s*", line + "||")[1:]) > 3}
    gaps: set[Gap] = {(place, f"with {kind}") for place in ("*", *BOUNDARY) for kind in ("a sequence", "an optional")}
    for schema in {schema.name: schema for schema in all_schemas()}.values():
        supported, types, restriction, *_ = rows.get(schema.name, ("N", "", ""))
        if not supported.startswith("Y"):
            gaps.add((schema.name,))
            continue
        # For these the list names the types of the results.
        if schema.name not in ("ConstantOfShape", "If", "Loop", "OneHot") and not schema.name.endswith("Window"):
            taken = " ".join(TENSORRT_TYPES.get(name, name.lower()) for name in re.findall(r"\w+", types)).split()
            gaps |= {(schema.name, f"on {name}") for name in data_types(schema) - set(taken)}
        for words, phrases in TENSORRT_RESTRICTIONS.items():
            for found in re.finditer(words, restriction):
                gaps |= {(schema.name, found.expand(phrase)) for phrase in phrases}
    return gaps | {("QuantizeLinear", "with uint8")}


def main(runtime: str, listing: str = "") -> None:
    if runtime == "tensorrt":
        page = Path(listing).read_text()
        release, oldest, newest = re.search(r"TensorRT ([\d.]+) supports .*? opset (\d+) to opset (\d+)", page).groups()
        gaps = listed_gaps(page)
    else:
        release, oldest, newest = version(PACKAGES[runtime]), 1, defs.onnx_opset_version()
        gaps = probed_gaps(runtime)
    symbol, name = PROFILES[runtime]
    rows = "".join(f'{{"{op}", {{{", ".join(map(json.dumps, usage))}}}}},\n' for op, *usage in sorted(gaps))
    (SOURCE / f"target/{runtime}_gaps.inc").write_text(
        f"// Generated by tools/generate_target_gaps.py for {name} {release}. Do not edit.\n"
        f"constexpr Gap k{symbol}Gaps[] = {{\n{rows}}};\n"
        f'constexpr Profile k{symbol}{{"{name}", "{release}", {oldest}, {newest}, k{symbol}Gaps}};\n'
    )


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) > 1 else sys.exit(__doc__)

"""Makes the first inputs of each fuzz target from the tests' own models: python fuzz/seeds.py FOLDER"""

import hashlib
import io
import re
import sys
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
import pytest
from tensorflow.core.framework.graph_pb2 import GraphDef

import graphlathe as gl

TESTS = Path(__file__).resolve().parents[1] / "tests"
sys.path[:0] = [str(TESTS / "support"), str(TESTS / "simplify")]

LARGEST = 24_000
MOST_FUNCTIONS = 8  # More can stand for so many nodes that their offspring would take up all the time.
HARVESTED = ["test_check", "test_control", "test_opset", "test_structural", "test_tensorflow_*", "test_tflite_*"]
PREDICATES = [
    "(x*x+x)%2==0",
    "(x+y)**2 >= 4*x*y",
    "x > -129 and x <= 127 && !(abs(y) > 128 or -y < -127)",
    "x//7*7 + x%7 != x || y % -3 > 0",
    "not x < x - 1",
]

Seeds = Iterator[tuple[str, bytes]]


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number: int, payload: bytes) -> bytes:
    return varint(number << 3 | 2) + varint(len(payload)) + payload


def read_varint(stream: io.BytesIO) -> int:
    byte = stream.read(1)[0]
    return byte if byte < 128 else byte - 128 + (read_varint(stream) << 7)


def index_entries(index: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Of a table with one block of entries, which ends where the block that the footer names first begins."""
    block = index[: read_varint(io.BytesIO(index[-48:])) - 5]
    end = len(block) - 4 * (int.from_bytes(block[-4:], "little") + 1)
    stream, key = io.BytesIO(block), b""
    while stream.tell() < end:
        shared, fresh, size = (read_varint(stream) for _ in range(3))
        key = key[:shared] + stream.read(fresh)
        yield key, stream.read(size)


def checkpoint_fields(prefix: Path) -> tuple[bytes, bytes, bytes]:
    """The data and the entries of the index as fields, whose meaning is in models.cpp, and the index as it is."""
    index = Path(f"{prefix}.index").read_bytes()
    entries = b"".join(field(3, field(1, key) + field(2, value)) for key, value in index_entries(index))
    return field(2, Path(f"{prefix}.data-00000-of-00001").read_bytes()), entries, index


def saved_model_seeds(folder: Path) -> Seeds:
    graph = folder / "saved_model.pb"
    if not graph.exists() or not (folder / "variables/variables.data-00000-of-00001").exists():
        return
    values, entries, index = checkpoint_fields(folder / "variables/variables")
    assets = b"".join(field(7, path.read_bytes()) for path in folder.glob("assets/words.txt"))
    block = b"\0\1\2k\x08\x01\0\0\0\0"
    snappy = varint(len(block)) + bytes([len(block) - 1 << 2]) + block
    yield "graphdef", graph.read_bytes()
    yield "variables", field(1, graph.read_bytes()) + values + entries + assets
    yield "variables", values + entries + field(4, snappy + b"\1") + field(4, block + b"\0")
    yield "variables", values + entries + field(6, b"200 2 60,10:-")
    yield "variables", values + entries + field(5, index)


def seeds_of(source: Any, output: Any = "") -> Seeds:
    """What a test gave to graphlathe, for the targets that take its format."""
    if isinstance(source, onnx.ModelProto) and len(source.functions) <= MOST_FUNCTIONS:
        yield "onnx", source.SerializeToString()
    elif isinstance(source, Path) and source.is_dir():
        yield from saved_model_seeds(source)
    elif isinstance(source, Path) and source.suffix == ".meta":
        values, entries, _ = checkpoint_fields(source.with_suffix(""))
        yield "variables", field(8, source.read_bytes()) + field(9, output.encode()) + values + entries
    elif isinstance(source, Path) and source.is_file():
        yield from seeds_of(source.read_bytes())
    elif isinstance(source, bytes) and source[4:8] == b"TFL3":
        yield "tflite", source
    elif isinstance(source, bytes) and source.startswith(b"\x08"):
        yield "onnx", source
    elif isinstance(source, bytes) and source.startswith(b"\n"):
        yield "graphdef", source
        yield "pbtxt", re.sub(r"\n +", " ", str(GraphDef.FromString(source))).encode()
    elif isinstance(source, bytes):
        yield "pbtxt", source


def harvested() -> Seeds:
    """Runs each test as far as the first model that it hands to graphlathe."""
    found = []

    def take(source: Any, *_: Any, **options: Any) -> None:
        found.extend(seeds_of(source, options.get("outputs")))
        pytest.skip("its model is taken")

    files = [str(path) for name in HARVESTED for path in TESTS.rglob(f"{name}.py")]
    with pytest.MonkeyPatch.context() as patch:
        for name in ("check", "convert", "load", "simplify"):
            patch.setattr(gl, name, take)
        patch.setattr("subprocess.run", lambda *_, **__: pytest.skip("it runs a command"))
        pytest.main(
            [
                *files,
                "-qq",
                "-rN",
                "--tb=no",
                "-p",
                "no:cacheprovider",
                "-k",
                "not public and (in_whole or not edge_values)",
            ]
        )
    yield from found


def onnx_seeds() -> Seeds:
    import oracle
    from generator.graph import RandomGraph
    from generator.growth import grow
    from test_rewrites import read_cases

    rules = {rule.text: rule.name for rule in gl.list_rules() if " = " in rule.text}
    for text in rules:
        yield "rules", f"[algebra]\n7 name fast: {text}\n".encode()
    for parameter in read_cases():
        model = parameter.values[0].model()
        yield "onnx", model.SerializeToString()
        fired = gl.simplify(model, math="fast").summary.rewrites
        for text in [text for text, name in rules.items() if name in fired][:1]:
            yield "rules", text.encode() + b"\n\0" + model.SerializeToString()
    for path in (TESTS / "simplify/traps").glob("*.onnxtxt"):
        yield "onnx", oracle.parse(path.read_text()).SerializeToString()
    for seed in range(100):
        graph = RandomGraph(seed)
        yield "onnx", graph.model(list(grow(graph))).SerializeToString()


def operator_seeds() -> Seeds:
    """Two of ONNX's own tests of each operator. One has constant inputs, so that the kernel runs."""
    import backend

    by_operator = {}
    for case in backend.cases():
        if len(case.encoded) < 1000 and len(nodes := case.model().graph.node) == 1:
            by_operator.setdefault(nodes[0].op_type, []).append(case)
    for cases in by_operator.values():
        yield "onnx", cases[0].encoded
        for case in (cases[len(cases) // 2], cases[-1]):
            yield "onnx", (case.with_constant_inputs() or case.model()).SerializeToString()


def archive(files: dict[str, bytes], kind: int) -> bytes:
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", format=kind) as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return stream.getvalue().rstrip(b"\0") + bytes(1024)


def protection_seeds() -> Seeds:
    yield from (("predicates", text.encode()) for text in PREDICATES)
    for path in (TESTS / "protected").iterdir():
        yield "sealed", path.read_bytes().replace(b" 18\n", b" 1\n", 1)
    model = onnx.load(TESTS / "protected/original.onnx")
    onnx.helper.set_metadata_props(model, {"skeleton": ""})
    yield "sealed", model.SerializeToString() + field(14, field(1, b"skeleton") + field(2, model.SerializeToString()))
    weights = model.graph.initializer[0]
    data = weights.raw_data = onnx.numpy_helper.to_array(weights).tobytes()
    onnx.external_data_helper.set_external_data(weights, "data", 0, len(data))
    weights.ClearField("raw_data")
    for kind, folder in ((tarfile.USTAR_FORMAT, "a"), (tarfile.GNU_FORMAT, "a" * 110), (tarfile.PAX_FORMAT, "ä")):
        yield "sealed", archive({f"{folder}/m.onnx": model.SerializeToString(), f"{folder}/data": data}, kind)


def write_seeds(folder: Path) -> None:
    for source in (protection_seeds, onnx_seeds, harvested, operator_seeds):
        for index, (target, seed) in enumerate(source()):
            # What is sealed is a model too.
            for name in [target, "sealed"] if target == "onnx" and index % 16 == 0 else [target]:
                if len(seed) <= LARGEST or target == "variables":
                    (folder / name).mkdir(parents=True, exist_ok=True)
                    (folder / name / hashlib.sha1(seed).hexdigest()).write_bytes(seed)


if __name__ == "__main__":
    write_seeds(Path(sys.argv[1]))

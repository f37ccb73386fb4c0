"""The process that serves one run of graphlathe. src/pipeline/worker.cpp is the other end.

Both speak JSON over the socket at descriptor 3, since runtimes print on stdout. A zero byte ends each message. Paths
are in hexadecimal, as they need not be UTF-8. Each request has a `type`, and gets one message of the type `reply`:

- `compare` has the fields of `comparison.Request`. The reply has an `outcome`, as all have.
- `observe` has the names of `values` of the result that was last compared. The reply has their `ranges`.
- `sample` settles the samples for the requests below. All of them name two models, as `compare` does.
- `observe` with `moments` and `histograms` takes those on the calibration samples.
- `score`, `time` and `rank` measure. With a metric of the user's, the outcome `metric` asks for it on one sample.
- `bound` holds rounded weights against the float ones.
- `export` has Keras write the file `model` to `folder`, as a SavedModel.

Before that come messages of the type `running`. They say which `model` is about to run, on which `inputs`, and the
`reply` that stands if the process dies of it.
"""

import contextlib
import ctypes
import importlib
import json
import os
import platform
import queue
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from .keras_export import export
from .runner import DataError, MismatchError, UnverifiedError, Values

if TYPE_CHECKING:
    from .comparison import Comparison
    from .meter import Meter

Message = dict[str, Any]

_CHANNEL = 3


class Worker:
    """Answers requests. `send` takes the messages that come before a reply, and `receive` gives the answer to one."""

    def __init__(self, send: Callable[[Message], None], receive: Callable[[], Message] = dict) -> None:
        self._send, self._receive = send, receive
        self._last_sent: tuple[Any, ...] = ()
        self._compared: Comparison | None = None
        self._meter: Meter | None = None
        self._means: list[Any] = []

    def answer(self, request: Message) -> Message:
        fields = {name: value for name, value in request.items() if name != "type"}
        try:
            if request["type"] == "compare":
                return self._compare(fields)
            if request["type"] == "export":
                export(**fields)
                return {"outcome": "same"}
            self._running("verifier", "", None)
            found = self._observe(**fields) if "values" in fields else self._measure(request["type"], fields)
            return {"outcome": "same"} | found
        except ImportError as error:
            install = f'{sys.executable} -m pip install "graphlathe[{request.get("format", "onnx")}]"'
            return _failure("unverified", f"a runtime is missing: {error}", f"install the runtimes with: {install}")
        except MismatchError as error:
            return _failure("differs", *error.args) | {"values": error.values}
        except DataError as error:
            return _failure("bad-data", *error.args)
        except UnverifiedError as error:
            return _failure("unverified", *error.args)
        except Exception as error:  # It says nothing of the models.
            place = traceback.extract_tb(error.__traceback__)[-1]
            cause = f"{type(error).__name__} in {os.path.basename(place.filename)}, line {place.lineno}: {error}"
            return _failure("unverified", "the verifier failed", cause)

    def _running(self, model: str, inputs: str, reply: Message | None) -> None:
        if self._last_sent != (model, inputs, reply):
            self._last_sent = model, inputs, reply
            self._send({"type": "running", "model": model, "inputs": inputs, "reply": reply})

    def _compare(self, fields: Message) -> Message:
        from .comparison import Comparison, Request

        self._compared, self._last_sent = None, ()
        self._compared = Comparison(Request(**fields), self._running)
        return self._compared.run()

    def _observe(self, values: list[str]) -> Message:
        from .observation import observe

        if self._compared is None:
            raise UnverifiedError("there is no model to observe")
        return {"ranges": observe(self._compared.result, [trial.case for trial in self._compared.trials], values)}

    def _measure(self, kind: str, fields: Message) -> Message:
        from .calibration import calibrate
        from .comparison import Request
        from .meter import Meter
        from .model_file import ModelFile
        from .rounding_bounds import Deviation, check_bounds

        self._compared = None
        request = Request(**{name: fields.pop(name) for name in Request.__dataclass_fields__.keys() & fields.keys()})
        if kind == "bound":
            files = ModelFile(request.original, request.original_data), ModelFile(request.result, request.result_data)
            check_bounds(*files, [Deviation(**each) for each in fields["deviations"]], self._means)
            return {}
        if kind == "sample":
            metric = partial(self._ask_metric, paths) if (paths := fields.pop("metric_files", None)) else None
            self._meter = Meter(request, **fields, metric=metric)
            return {"scores_tokens": int(self._meter.tokens is not None)}
        if self._meter is None:
            raise UnverifiedError("there are no samples to measure on")
        if kind == "observe":
            file = ModelFile(request.result, request.result_data)
            with open(fields["store"], "wb") as store:
                reply, self._means = calibrate(
                    file, self._meter.calibration, fields["moments"], fields["histograms"], store
                )
            return reply
        measure: Callable[..., Message] = getattr(self._meter, kind)
        return measure(request, **fields)

    def _ask_metric(self, paths: list[str], *outputs: Values) -> float:
        from .data import write_arrays

        for path, values in zip(paths, outputs, strict=True):
            write_arrays(path, values)
        self._send({"type": "reply", "reply": {"outcome": "metric"}})
        return float(self._receive()["error"])


def _failure(outcome: str, message: str, *notes: str) -> Message:
    return {"outcome": outcome, "message": message, "notes": notes}


def _with_paths(entries: Message) -> Any:
    return os.fsdecode(bytes.fromhex(entries["hex"])) if entries.keys() == {"hex"} else entries


def _receive(channel: socket.socket, requests: "queue.Queue[Message]") -> None:
    """On a thread of its own, so that the process ends with its parent, even within a loop that never does."""
    pending = b""
    try:
        while received := channel.recv(1 << 20):
            *messages, pending = (pending + received).split(b"\0")
            for message in messages:
                requests.put(json.loads(message, object_hook=_with_paths))
    finally:
        os._exit(0)  # Runtimes are slow to shut down, and some crash in doing so.


def _map_large_blocks() -> None:
    """glibc would come to put them on its heap, where the sessions that are made in between keep them from reuse."""
    trim_threshold, mmap_threshold = -1, -3
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(mmap_threshold, 2 << 20)
        ctypes.CDLL(None).mallopt(trim_threshold, 64 << 20)


def main() -> None:
    _map_large_blocks()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its threads spin, and crawl on a busy machine. We use our own.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Nothing about a user's model leaves the machine.
    channel, requests = socket.socket(fileno=_CHANNEL), queue.Queue[Message]()
    threading.Thread(target=_receive, args=(channel, requests), daemon=True).start()
    with contextlib.suppress(ImportError):  # The first request reports it.
        importlib.import_module(".comparison", __package__)  # While the parent is still simplifying.

    def send(message: Message) -> None:
        channel.sendall(json.dumps(message).encode() + b"\0")

    worker = Worker(send, requests.get)
    while True:
        send({"type": "reply", "reply": worker.answer(requests.get())})

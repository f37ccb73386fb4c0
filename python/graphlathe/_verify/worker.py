"""The process that serves one run of graphlathe. src/pipeline/worker.cpp is the other end.

Both speak JSON over the socket at descriptor 3, since runtimes print on stdout. A zero byte ends each message. Paths
are in hexadecimal, as they need not be UTF-8. Each request has a `type`, and gets one message of the type `reply`:

- `compare` has the fields of `comparison.Request`. The reply has an `outcome`.
- `observe` has the names of `values` of the result that was last compared. The reply has their `ranges`.

Before that come messages of the type `running`. They say which `model` is about to run, on which `inputs`, and the
`reply` that stands if the process dies of it.
"""

import contextlib
import importlib
import json
import os
import queue
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .runner import MismatchError, UnverifiedError

if TYPE_CHECKING:
    from .comparison import Comparison

_CHANNEL = 3


class Worker:
    """Answers requests. `send` takes the messages that come before a reply."""

    def __init__(self, send: Callable[[dict[str, Any]], None]) -> None:
        self._send = send
        self._last_sent: tuple[Any, ...] = ()
        self._compared: Comparison | None = None

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        fields = {name: value for name, value in request.items() if name != "type"}
        try:
            return self._compare(fields) if request["type"] == "compare" else self._observe(**fields)
        except ImportError as error:
            install = f'{sys.executable} -m pip install "graphlathe[{request.get("format", "onnx")}]"'
            return _failure("unverified", f"a runtime is missing: {error}", f"install the runtimes with: {install}")
        except MismatchError as error:
            return _failure("differs", *error.args) | {"values": error.values}
        except UnverifiedError as error:
            return _failure("unverified", *error.args)
        except Exception as error:  # It says nothing of the models.
            place = traceback.extract_tb(error.__traceback__)[-1]
            cause = f"{type(error).__name__} in {os.path.basename(place.filename)}, line {place.lineno}: {error}"
            return _failure("unverified", "the verifier failed", cause)

    def _running(self, model: str, inputs: str, reply: dict[str, Any] | None) -> None:
        if self._last_sent != (model, inputs, reply):
            self._last_sent = model, inputs, reply
            self._send({"type": "running", "model": model, "inputs": inputs, "reply": reply})

    def _compare(self, fields: dict[str, Any]) -> dict[str, Any]:
        from .comparison import Comparison, Request
        from .data import DataError

        self._compared, self._last_sent = None, ()
        self._compared = Comparison(Request(**fields), self._running)
        try:
            return self._compared.run()
        except DataError as error:
            return _failure("bad-data", *error.args)

    def _observe(self, values: list[str]) -> dict[str, Any]:
        from .observation import observe

        if self._compared is None:
            raise UnverifiedError("there is no model to observe")
        self._running("verifier", "", None)
        cases = [trial.case for trial in self._compared.trials]
        return {"outcome": "same", "ranges": observe(self._compared.result, cases, values)}


def _failure(outcome: str, message: str, *notes: str) -> dict[str, Any]:
    return {"outcome": outcome, "message": message, "notes": notes}


def _with_paths(entries: dict[str, Any]) -> Any:
    return os.fsdecode(bytes.fromhex(entries["hex"])) if entries.keys() == {"hex"} else entries


def _receive(channel: socket.socket, requests: "queue.Queue[dict[str, Any]]") -> None:
    """On a thread of its own, so that the process ends with its parent, even within a loop that never does."""
    pending = b""
    try:
        while received := channel.recv(1 << 20):
            *messages, pending = (pending + received).split(b"\0")
            for message in messages:
                requests.put(json.loads(message, object_hook=_with_paths))
    finally:
        os._exit(0)  # Runtimes are slow to shut down, and some crash in doing so.


def main() -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Nothing about a user's model leaves the machine.
    channel, requests = socket.socket(fileno=_CHANNEL), queue.Queue[dict[str, Any]]()
    threading.Thread(target=_receive, args=(channel, requests), daemon=True).start()
    with contextlib.suppress(ImportError):  # The first request reports it.
        importlib.import_module(".comparison", __package__)  # While the parent is still simplifying.

    def send(message: dict[str, Any]) -> None:
        channel.sendall(json.dumps(message).encode() + b"\0")

    worker = Worker(send)
    while True:
        send({"type": "reply", "reply": worker.answer(requests.get())})

"""The child process. Its arguments are the original, the result and the data; the rest is in GRAPHLATHE_REQUEST.

It answers on stdout, with lines that start with a mark, since runtimes print there too. The last `reply` counts. A
`running` line says which model is about to run, so that a crash can be laid at the right door, and `end`
that nothing broke off. `overflows` lists the float16 values that do.
"""

import faulthandler
import json
import os
import sys
from typing import Any


def say(kind: str, content: Any) -> None:
    print(f"\ngraphlathe-{kind} {json.dumps(content)}", flush=True)


def main() -> None:
    request = json.loads(os.environ.pop("GRAPHLATHE_REQUEST"))
    request["original"], request["result"], request["data"] = sys.argv[1:]
    # The parent keeps the time; this is for when it has been killed.
    faulthandler.dump_traceback_later(min(request["timeout"] or 1e6, 1e6) + 10, exit=True)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Nothing about a user's model leaves the machine.
    try:
        from .comparison import verify

        verify(request, say)
    except ImportError as error:
        install = f'{sys.executable} -m pip install "graphlathe[{request["format"]}]"'
        notes = [f"install the runtimes with: {install}"]
        say("reply", {"outcome": "unverified", "message": f"a runtime is missing: {error}", "notes": notes})
    say("end", True)
    os._exit(0)  # Runtimes are slow to shut down, and some crash in doing so.

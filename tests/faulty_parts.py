"""Parts for the GPU check to run. Each one's process imports this file, so it imports little."""

import json
import os
import signal
import subprocess
from collections import Counter


def measured(bench) -> dict[str, float]:
    return {"ratio": 2}


def breaks(bench) -> None:
    subprocess.run(["echo", "from a child"], check=True)
    raise RuntimeError("no kernel image")


def dies(bench) -> None:
    os.kill(os.getpid(), signal.SIGKILL)


def hangs(bench) -> None:
    child = subprocess.Popen(["sleep", "600"], start_new_session=True)
    print(child.pid, flush=True)
    child.wait()


def reads_the_report(bench) -> dict[str, float]:
    parts = json.loads((bench.folder / "report.json").read_text())["parts"]
    return Counter(part["status"] for part in parts.values())

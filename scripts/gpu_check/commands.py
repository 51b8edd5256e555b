"""The parts that are commands of their own: the package's check, and the benchmark."""

import json
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from processes import BUNDLE, Launcher
from report import Row

PARTS = {"check": ["gatherfuse", "check"], "bench": ["bench"], "launches": ["bench", "--only=launches"]}


def run(
    launcher: Launcher, part: str, names: list[str], device: str, deadline: float
) -> tuple[list[Row], str, list[dict[str, Any]]]:
    """Gives the rows, and what the command printed and saved. With no names it runs them all."""
    with TemporaryDirectory() as folder:
        file = Path(folder) / "rows.json"
        command = [sys.executable, "-m", *PARTS[part], *names, "--device", device, "--json", str(file)]
        path = os.pathsep.join(filter(None, (str(BUNDLE), os.environ.get("PYTHONPATH"))))
        done = launcher.run(part, command, deadline, PYTHONPATH=path, PYTHONSAFEPATH="1")
        saved = json.loads(file.read_text() or "[]") if file.exists() else []
    rows = [
        Row(f"{part}:{row['name']}", "FAILED" if row["faults"] else "ok", "; ".join(row["faults"] or row["omissions"]))
        for row in saved
    ]
    # A command that ends by itself has status 1 for the failures that it has named.
    if not rows or (done.failure and not (done.status == 1 and any(row.status == "FAILED" for row in rows))):
        rows.append(Row(part, "FAILED" if done.failure else "ok", done.failure or ""))
    return rows, done.printed, saved

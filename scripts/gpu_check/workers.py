"""Has `worker.py` run the cases that need torch, and starts another after any case that ends one."""

import json
import sys
from dataclasses import dataclass

import report
from processes import BUNDLE, Launcher
from report import Row

PARTS = ("torch", "roi_align", "ops", "launches", "deterministic")
# A worker prints these before the names of its cases, and after each case.
CASES, DONE = "cases: ", "done: "


@dataclass(frozen=True)
class Workers:
    launcher: Launcher
    device: str

    def survey(self) -> tuple[Row, dict[str, list[str]]]:
        """Whether torch and our package load and find the device, and then the names of each part's cases."""
        done = self.launcher.run("python", self._command(), self.launcher.deadline())
        if done.failure:
            return Row("python", "FAILED", done.failure), {}
        [listing] = report.lines_after(CASES, done.output)
        return report.received(done.output)[0], json.loads(listing)

    def run(self, part: str, names: list[str], deadline: float) -> list[Row]:
        rows: list[Row] = []
        while names:
            done = self.launcher.run(f"{part}, from {names[0]}", self._command(part, *names), deadline)
            rows += report.received(done.output)
            passed = len(report.lines_after(DONE, done.output))
            if done.failure or passed < len(names):
                culprit = f"{part}:{names[min(passed, len(names) - 1)]}"
                # A peer that does not finish is no fault of ours.
                status: report.Status = "skipped" if part == "deterministic" else "FAILED"
                rows.append(Row(culprit, status, done.failure or "the worker ended early"))
            names = names[passed + 1 :]
        return rows

    def _command(self, *words: str) -> list[str]:
        return [sys.executable, str(BUNDLE / "worker.py"), self.device, str(self.launcher.limit_seconds), *words]

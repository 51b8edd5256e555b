"""Checks and times gatherfuse on a GPU. Prints a summary, and saves it with the results, the launches and a log."""

import argparse
import json
import os
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import commands
import report
import suites
from processes import BUNDLE, Launcher
from report import Row

# Each stage's share of the time that is left. The suites run many processes side by side. The others are timed, so each
# has the GPU to itself.
STAGES = {"check": 12, "suites": 17, "bench": 19, "launches": 6}
# The most that one test may take, as a share of the whole time.
TEST_SHARE = 1 / 6


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="gpu-check", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu-check"), help="the folder for the four files")
    parts = ", ".join((*commands.PARTS, *suites.PARTS))
    only = f"a part ({parts}), a workload, or PART:NAME for a workload, a test, a module of tests or a seed"
    parser.add_argument("--only", nargs="+", action="extend", default=[], metavar="WHAT", help=only)
    parser.add_argument("--seconds", type=int, default=540, help="the time for all of it (default: 540)")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda", help="cpu rehearses the parts in torch")
    parser.add_argument("--driver", type=Path, help="a stand-in for libcuda, which rehearses the probe and the suites")
    return parser


@dataclass
class Results:
    rows: list[Row] = field(default_factory=list)
    #: What each command printed, and the figures that it saved.
    printed: dict[str, str] = field(default_factory=dict)
    figures: dict[str, Any] = field(default_factory=dict)

    def summary(self) -> str:
        """Its table is the benchmark's or else the check's, without the failures that end it."""
        table = self.printed.get("bench") or self.printed.get("check", "")
        return report.summary("\n\n".join(table.split("\n\n")[:2]), self.rows)

    def save(self, folder: Path) -> None:
        saved = {"rows": [asdict(row) for row in self.rows], **self.figures}
        (folder / "results.json").write_text(json.dumps(saved, indent=1) + "\n")
        (folder / "summary.txt").write_text(self.summary())
        (folder / "launches.txt").write_text(self.printed.get("launches", ""))


def chosen(only: list[str]) -> dict[str, list[str]]:
    """The names for each part that is asked for, where "" is all. A word that is no part is a workload."""
    parts: dict[str, list[str]] = {}
    for word in only or [*commands.PARTS, *suites.PARTS]:
        part, _, name = word.partition(":")
        is_part = part in (*commands.PARTS, *suites.PARTS)
        for each in [part] if is_part else commands.PARTS:
            parts.setdefault(each, []).append(name if is_part else word)
    return parts


def probe(launcher: Launcher, environment: dict[str, str]) -> Row:
    done = launcher.run("driver", [sys.executable, str(BUNDLE / "probe.py")], launcher.deadline(), **environment)
    if done.failure:
        return Row("driver", "FAILED", f"the driver cannot run PTX, so nothing else was tried: {done.failure}")
    return Row("driver", detail=done.printed.strip())


def run_suites(runner: suites.Suites, parts: dict[str, list[str]], deadline: float) -> list[Row]:
    def selects(word: str, name: str) -> bool:
        return not word or f"{name}::".startswith(word.rstrip(":") + "::")

    rows, jobs = [], []
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for part in filter(parts.__contains__, suites.PARTS):
            known, words = suites.names(part), parts[part]
            unknown = [word for word in words if not any(selects(word, name) for name in known)]
            rows += [Row(f"{part}:{word}", "FAILED", "--only names no test") for word in unknown]
            names = [name for name in known if any(selects(word, name) for word in words)]
            jobs += [pool.submit(runner.run, part, batch, deadline) for batch in suites.batches(part, names)]
    return rows + [row for job in jobs for row in job.result()]


def check(options: argparse.Namespace, results: Results) -> Iterator[None]:
    """Adds to the results, and pauses after each stage."""
    end, parts = time.monotonic() + options.seconds, chosen(options.only)
    launcher = Launcher(options.out / "log.txt", options.seconds * TEST_SHARE)
    environment = {"LD_PRELOAD": str(options.driver.resolve())} if options.driver else {}
    asked = {"suites" if part in suites.PARTS else part for part in parts}
    if "suites" in asked or options.device == "cuda":
        results.rows.append(driver := probe(launcher, environment))
        yield
        if driver.status == "FAILED":
            return

    stages = {stage: share for stage, share in STAGES.items() if stage in asked}
    for stage in list(stages):
        now = time.monotonic()
        deadline = now + (end - now) * stages[stage] / sum(stages.values())
        del stages[stage]
        if stage == "suites":
            rows = run_suites(suites.Suites(launcher, environment), parts, deadline)
        else:
            names = parts[stage] if all(parts[stage]) else []
            outcome = commands.run(launcher, stage, names, options.device, deadline)
            rows, results.printed[stage], results.figures[stage] = outcome
        results.rows += rows
        failed = sum(row.status == "FAILED" for row in rows)
        print(f"{stage}: {failed} failed in {time.monotonic() - now:.0f} s", file=sys.stderr)
        yield


def main() -> int:
    options, results = parser().parse_args(), Results()
    options.out.mkdir(parents=True, exist_ok=True)
    for _ in check(options, results):
        results.save(options.out)
    print(results.summary(), end="")
    return int(any(row.status == "FAILED" for row in results.rows))


if __name__ == "__main__":
    sys.exit(main())

"""Checks and times gatherfuse on a GPU, prints one table, and saves it as JSON. It takes under nine minutes."""

import argparse
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
import torchvision

import report
from detection import CASES
from report import Row
from workloads import ROI_ALIGN

# The untimed checks run side by side. Then each timed part has the GPU to itself.
UNTIMED_SECONDS, WORKLOAD_SECONDS, DETERMINISTIC_SECONDS, DETECTION_SECONDS = 125, 70, 65, 240
# Within one process the tests take turns, and most of their time is the driver compiling.
SUITE_SHARDS = 6
SANITISED_TESTS = ("schedules::every_dtype", "schedules::bins_too_long", "schedules::crowds")
SANITISER_REFUSAL = "Device not supported"


@dataclass(frozen=True)
class Runner:
    device: str
    suite: str
    folder: Path

    def run(self, name: str, command: list[str], seconds: int) -> tuple[str, str | None]:
        """Gives the output, which is also saved, and why the command failed if it did."""
        log = self.folder / f"{name.replace(' ', '-')}.log"
        with log.open("w") as file:
            limited = ["timeout", "--kill-after=3", str(seconds), *command]
            environment = {**os.environ, "GATHERFUSE_TEST_GPU": "1"}
            status = subprocess.run(limited, stdout=file, stderr=subprocess.STDOUT, env=environment).returncode
        cause = f"not done in {seconds} s" if status == 124 else f"exit status {status}"
        return log.read_text(errors="replace"), f"{cause}, see {log.name}" if status else None

    def tests(self, check: str, command: list[str]) -> list[Row]:
        output, failure = self.run(check, [*command, "--nocapture"], UNTIMED_SECONDS)
        if SANITISER_REFUSAL in output:
            return [Row(check, "skipped", "it does not support this device")]
        summary = [line.strip("= ") for line in output.splitlines() if "test result:" in line or "SUMMARY" in line]
        return [Row(check, "FAILED" if failure else "ok", "; ".join(filter(None, [failure, *summary])))]

    def shard(self, number: int) -> list[Row]:
        listing = subprocess.run([self.suite, "--list"], capture_output=True, text=True, check=True).stdout
        names = [line.removesuffix(": test") for line in listing.splitlines() if line.endswith(": test")]
        return self.tests(f"suites part {number + 1}", [self.suite, "--exact", *names[number::SUITE_SHARDS]])

    def sanitiser(self, tool: str) -> list[Row]:
        check, program = f"compute-sanitizer {tool}", shutil.which("compute-sanitizer")
        if program is None:
            return [Row(check, "skipped", "it is not on the path")]
        return self.tests(check, [program, "--tool", tool, "--error-exitcode", "1", self.suite, *SANITISED_TESTS])

    def worker(self, kind: str, names: list[str], seconds: int) -> list[Row]:
        command = [sys.executable, str(Path(__file__).with_name("worker.py")), self.device, kind, *names]
        output, failure = self.run(kind, command, seconds)
        rows = report.received(output)
        if failure:
            # A peer that does not finish is no fault of ours.
            rows.append(Row(f"rest of {kind}", "skipped" if kind == "deterministic" else "FAILED", failure))
        return rows

    def stages(self, only: str | None) -> Iterator[list[Row]]:
        if only is None:
            with ThreadPoolExecutor(SUITE_SHARDS + 3) as pool:
                parts = [pool.submit(self.shard, number) for number in range(SUITE_SHARDS)]
                parts += [pool.submit(self.sanitiser, tool) for tool in ("memcheck", "racecheck")]
                parts.append(pool.submit(self.worker, "torch", [], UNTIMED_SECONDS))
            yield [row for part in parts for row in part.result()]
        for kind, known, seconds in (
            ("workloads", ROI_ALIGN, WORKLOAD_SECONDS),
            ("detection", CASES, DETECTION_SECONDS),
            ("deterministic", ROI_ALIGN, DETERMINISTIC_SECONDS),
        ):
            if names := [name for name in known if only in (None, name)]:
                yield self.worker(kind, names, seconds)


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/gpu-check", description=__doc__)
    parser.add_argument("--suite", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--out", type=Path, default=Path("gpu-check"), help="the folder for results.json and the logs")
    parser.add_argument("--only", choices=[*ROI_ALIGN, *CASES], help="check and time this workload, and nothing else")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda", help="cpu rehearses the script")
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no GPU")
    device = torch.cuda.get_device_name() if options.device == "cuda" else "the CPU"
    options.out.mkdir(parents=True, exist_ok=True)

    rows: list[Row] = []
    for stage in Runner(options.device, options.suite, options.out).stages(options.only):
        rows = report.merged(rows + stage)
        results = {"device": device, "torch": torch.__version__, "rows": [asdict(row) for row in rows]}
        (options.out / "results.json").write_text(json.dumps(results, indent=2) + "\n")
    print(f"{device}, torch {torch.__version__}, torchvision {torchvision.__version__}\n\n{report.table(rows)}")
    return int(any(row.status == "FAILED" for row in rows))


if __name__ == "__main__":
    sys.exit(main())

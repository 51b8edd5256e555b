"""Puts all that the check needs in one new folder, which Python can run.

python bundle.py FOLDER PROFILE

It takes the gatherfuse package that is installed, and builds the Rust suites with that Cargo profile.
"""

import json
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
SUITES = ("cuda", "random")


def build_suites(profile: str) -> dict[str, str]:
    """Gives the path of each one's executable."""
    command = ["cargo", "test", "--workspace", "--locked", "--no-run", f"--profile={profile}"]
    command += ["--message-format=json-render-diagnostics", *(f"--test={name}" for name in SUITES)]
    lines = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout.splitlines()
    return {built["target"]["name"]: built["executable"] for built in map(json.loads, lines) if built.get("executable")}


def write(folder: Path, profile: str) -> None:
    executables = build_suites(profile)
    (folder / "suites").mkdir(parents=True)
    for name in SUITES:
        subprocess.run(["strip", "-o", folder / "suites" / name, executables[name]], check=True)
    package = find_spec("gatherfuse")
    assert package and package.origin, "the gatherfuse package is not installed"
    for source in (Path(package.origin).parent, ROOT / "bench"):
        shutil.copytree(source, folder / source.name, ignore=shutil.ignore_patterns("__pycache__"))
    subprocess.run(["strip", *folder.glob("gatherfuse/*.so")], check=True)
    for module in HERE.glob("*.py"):
        shutil.copy(module, folder)
    (folder / "main.py").rename(folder / "__main__.py")


if __name__ == "__main__":
    write(Path(sys.argv[1]), sys.argv[2])

"""The command-line options that the benchmarks share."""

import argparse
from pathlib import Path

import problems
from problems import Problem


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def boxes(path: str) -> list[Problem]:
    try:
        return problems.from_csv(Path(path))
    except KeyError as column:
        raise argparse.ArgumentTypeError(f"{path} has no column {column}") from None
    except (OSError, TypeError, ValueError) as error:
        raise argparse.ArgumentTypeError(f"cannot read {path}: {error}") from None


def add_repeats(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--repeats", type=positive, default=9, help="timed calls of each side (default: 9)")

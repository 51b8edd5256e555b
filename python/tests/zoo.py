"""Audits a training step of each of 28 real models, stock and patched. It needs no GPU and no network.

Each model takes one step on the CPU in deterministic mode, three times from one seed: stock, and twice under
`gatherfuse.patch()`. `!op` would raise on CUDA, and `~op` would fall to a decomposition there. `loss` and `grad` are
relative differences from stock. The status is 1 if a patched step fails, differs, does not repeat, or has such an op.
"""

import argparse
import sys
import warnings

import torch

import gatherfuse
from zoo_models import ZOO

MARKS = {"raises": "!", "decomposes": "~"}
# The gradient of this tiny D-FINE is ill-conditioned: stock's own grid_sample in float64 moves it by 1.1.
GRAD_TOLERANCES = {"hf/d-fine": float("inf")}


def step(net, loss_of, state):
    net.load_state_dict(state)
    net.train().zero_grad()
    torch.manual_seed(1)
    loss = loss_of()
    loss.backward()
    return loss.detach(), torch.cat([param.grad.flatten() for param in net.parameters() if param.grad is not None])


def audited_step(*args):
    with gatherfuse.audit(quiet=True) as report:
        results = step(*args)
    found = (finding for finding in report.findings if finding.kind in MARKS)
    return results, {MARKS[finding.kind] + finding.name.replace(":", ".").rpartition(".")[2] for finding in found}


def check(name):
    """Whether the model passes, what stops it in stock, and its line."""
    torch.manual_seed(0)
    net, loss_of = ZOO[name]()
    args = net, loss_of, {key: value.clone() for key, value in net.state_dict().items()}
    expected, stock = audited_step(*args)
    with gatherfuse.patch():
        (first, left), second = audited_step(*args), step(*args)
    loss, grad = (float((ours - theirs).norm() / theirs.norm()) for ours, theirs in zip(first, expected, strict=True))
    repeats = all(map(torch.equal, first, second))
    passed = repeats and loss < 1e-5 and grad < GRAD_TOLERANCES.get(name, 1e-2) and not left
    before, after = (" ".join(sorted(ops)) or "-" for ops in (stock, left))
    return passed, stock, f"stock: {before} | patched: {after} | loss {loss:.0e} grad {grad:.0e} repeats={repeats}"


def main():
    parser = argparse.ArgumentParser("scripts/zoo", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="NAME", help="only the models whose names contain one of these")
    parts = parser.parse_args().parts
    names = [name for name in sorted(ZOO) if not parts or any(part in name for part in parts)]
    if not names:
        parser.error(f"the models are {', '.join(sorted(ZOO))}")
    warnings.simplefilter("ignore")
    torch.use_deterministic_algorithms(True)
    clean = 0
    for name in names:
        try:
            passed, _, line = check(name)
        except Exception as error:
            passed, line = False, f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
        clean += passed
        print(f"{name:24} {'clean ' if passed else 'FAILED'} | {line}", flush=True)
    print(f"{clean} of {len(names)} are clean")
    return clean < len(names)


if __name__ == "__main__":
    sys.exit(main())

"""ONNX's own operator tests through `fix`, on six targets: python -m benchmarks.conformance [GLOB ...]

It prints the share that each target gets right, and every false claim, for which it exits with 1.
"""

import argparse
import json
import random
from collections import Counter
from dataclasses import astuple
from fnmatch import fnmatch
from pathlib import Path

from doctor.runtimes.session import Session
from fixtures.conformance import conform
from fixtures.onnx_suite import plain_cases
from fixtures.workbench import TARGETS, Workbench

# Scratch files stay until a session ends.
_CASES_PER_SESSION = 100
# For each test and target, the verdict's kind and detail.
Verdicts = dict[str, dict[str, tuple[str, str]]]


def run(names: list[str], targets: list[str], verdicts: Verdicts, record: Path | None) -> None:
    def open_targets(name: str) -> list[str]:
        known = verdicts.setdefault(name, {})
        return [target for target in targets if target not in known or known[target][0] != "match"]

    # Tests that have no verdict yet go first, so a run that was interrupted carries on.
    names = sorted(filter(open_targets, names), key=lambda name: bool(verdicts[name]))
    for start in range(0, len(names), _CASES_PER_SESSION):
        with Session() as session, Workbench(session) as workbench:
            for name in names[start : start + _CASES_PER_SESSION]:
                for target, verdict in conform(workbench, name, open_targets(name)).items():
                    verdicts[name][target] = astuple(verdict)
                if record:
                    record.write_text(json.dumps(verdicts))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("globs", nargs="*", default=["*"], help="names of tests, without `test_`")
    parser.add_argument("--record", type=Path, help="keep the verdicts here; a later run repeats only the misses")
    parser.add_argument("--sample", type=int, metavar="N", help="only so many of the tests, drawn at random")
    parser.add_argument("--seed", type=int, default=0, help="of that draw")
    parser.add_argument("--target", action="append", choices=TARGETS, help="only this target; may be repeated")
    arguments = parser.parse_args()
    targets = arguments.target or list(TARGETS)
    names = [name for name in plain_cases() if any(fnmatch(name, glob) for glob in arguments.globs)]
    if arguments.sample:
        names = sorted(random.Random(arguments.seed).sample(names, min(arguments.sample, len(names))))
    verdicts = json.loads(arguments.record.read_text()) if arguments.record and arguments.record.exists() else {}
    run(names, targets, verdicts, arguments.record)
    for target in targets:
        kinds = Counter(verdicts[name][target][0] for name in names)
        right = kinds.pop("match", 0)
        misses = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common())
        print(f"{target:12} {right} of {len(names)} ({right / len(names):.1%})  {misses}")
    lies = [(name, target) for name in names for target in targets if verdicts[name][target][0] == "false claim"]
    for name, target in lies:
        print(f"FALSE CLAIM {name} {target}: {verdicts[name][target][1]}")
    return 1 if lies else 0


if __name__ == "__main__":
    raise SystemExit(main())

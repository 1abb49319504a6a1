"""Tries to make `fix` claim a repair that is none: python -m benchmarks.differential [FIRST_SEED] [COUNT]

It prints each model that is not right on every target, and exits with 1 if there was a false claim.
"""

import argparse
from collections import Counter

from doctor.runtimes.session import Session
from fixtures.differential import try_seed
from fixtures.random_models import random_model
from fixtures.workbench import Workbench


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int, nargs="?", default=0)
    parser.add_argument("count", type=int, nargs="?", default=200)
    arguments = parser.parse_args()
    kinds: Counter[str] = Counter()
    with Session() as session, Workbench(session) as workbench:
        for seed in range(arguments.first, arguments.first + arguments.count):
            verdicts = try_seed(workbench, seed)
            kinds.update(verdict.kind for verdict in verdicts.values())
            if misses := {target: verdict for target, verdict in verdicts.items() if verdict.kind != "match"}:
                nodes = " ".join(node.op_type for node in random_model(seed).graph.node)
                print(f"seed {seed}: {nodes}")
                for target, verdict in misses.items():
                    print(f"  {target}: {verdict.kind} {verdict.detail}", flush=True)
    print(", ".join(f"{count} {kind}" for kind, count in kinds.most_common()))
    return 1 if kinds["false claim"] else 0


if __name__ == "__main__":
    raise SystemExit(main())

"""Write random true returns in random layouts, and check that reading never changes a count.

    python benchmarks/reading_accuracy.py [--count N] [--seed N] [--show N] [--where FEATURE=VALUE]

Each file must be read with the true votes by unit and party, or be refused with a remedy that
gives them. `--show N` reduces the N worst cases to minimal files, and prints them with the output
of `mrpei check`. `reading/cases.py` lists the features and their proportions.
"""

import argparse
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import count, islice
from pathlib import Path

import pandas as pd

from reading.cases import Case
from reading.verification import Outcome, Verdict, minimize_case, verify_case

MIN_SHARE_WITHOUT_OPTIONS = 0.9
MAX_PRINTED_LINES = 16


def print_verdict(verdict: Verdict) -> None:
    """Print a case's features, the first lines of its file, and what `check` said."""
    case, path = verdict.case, verdict.path
    print(f"\n## Seed {case.seed}: {verdict.outcome}\n{case.format_features()}\n{path}")
    if path.suffix == ".xlsx":
        text = pd.read_excel(path, header=None, dtype=str).to_csv(header=False, index=False)
    else:
        is_legacy = case["encoding"] == "legacy"
        text = path.read_text(case.get_term("legacy_encoding") if is_legacy else case["encoding"])
    for lines in (text.splitlines(), verdict.explanation.replace(f"{path}", "FILE").splitlines()):
        if len(lines) > MAX_PRINTED_LINES:
            lines[MAX_PRINTED_LINES - 6 : -5] = ["..."]
        print(*(f"    {line}" for line in lines), "", sep="\n", flush=True)


def main() -> None:
    """Print a Markdown table of the outcomes, and exit with an error if the property fails."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0, help="the seed of the first case")
    parser.add_argument("--show", type=int, default=0)
    parser.add_argument("--where", action="append", default=[], help="such as shape=long")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path("build/reading"))
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    conditions = [condition.split("=") for condition in arguments.where]
    cases = (
        case
        for case in map(Case.draw, count(arguments.seed))
        if all(str(case[name]) == value for name, value in conditions)
    )
    verify, verdicts = partial(verify_case, directory=arguments.out), []
    with ProcessPoolExecutor(arguments.jobs) as executor:
        for verdict in executor.map(verify, islice(cases, arguments.count)):
            verdicts.append(verdict)
            if verdict.is_failure:
                print(f"Seed {verdict.case.seed}: {verdict.outcome}", file=sys.stderr)

    print("| Outcome | Files | First seeds |\n|---|---|---|")
    seeds = {x: [str(v.case.seed) for v in verdicts if v.outcome == x] for x in Outcome}
    for outcome in reversed(Outcome):
        print(f"| {outcome} | {len(seeds[outcome]):,} | {' '.join(seeds[outcome][:12])} |")
    refusals = Counter(verdict.refusal_code for verdict in verdicts if verdict.refusal_code)
    print("\nRefusals:", ", ".join(f"{code} {n}" for code, n in refusals.most_common()), flush=True)
    worst_first = [v for x in Outcome if x != Outcome.RIGHT for v in verdicts if v.outcome == x]
    for verdict in worst_first[: arguments.show]:
        print_verdict(minimize_case(verdict, arguments.out))

    if failure_count := sum(verdict.is_failure for verdict in verdicts):
        sys.exit(f"{failure_count} of {len(verdicts)} files failed.")
    if (share := len(seeds[Outcome.RIGHT]) / len(verdicts)) < MIN_SHARE_WITHOUT_OPTIONS:
        sys.exit(f"{share:.1%} need no option; expected at least {MIN_SHARE_WITHOUT_OPTIONS:.0%}.")


if __name__ == "__main__":
    main()

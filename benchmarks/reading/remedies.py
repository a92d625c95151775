"""Run `mrpei check` as a user who types the options that its refusals print."""

import io
import re
import shlex
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from unittest.mock import patch

import mrpei
from mrpei.cli import main
from mrpei.cli.flags import format_message
from mrpei.core.messages import Argument, to_message

MAX_RUN_COUNT = 24
# Between two options of one remedy. Any other text separates alternatives.
_CONJUNCTION = re.compile(r",?\s*(and|with)?\s*")


@dataclass(frozen=True)
class Attempt:
    """One run of `check`. `inspection` is None if the options themselves were refused."""

    options: tuple[str, ...]
    inspection: mrpei.Inspection | None
    output: str

    @property
    def is_accepted(self) -> bool:
        """Whether `check` found no problem."""
        return self.inspection is not None and not self.inspection.problems


def run_check(arguments: Sequence[str], options: tuple[str, ...] = ()) -> Attempt:
    """Run the command with `arguments` and `options`, which are in shell syntax."""
    inspections, output, check_files = [None], io.StringIO(), mrpei.check_files

    def record_inspection(*files: object, **keywords: object) -> mrpei.Inspection:
        inspections.append(check_files(*files, **keywords))
        return inspections[-1]

    with (
        patch("mrpei.check_files", record_inspection),
        redirect_stdout(output),
        redirect_stderr(output),
    ):
        main(["check", *arguments, *shlex.split(" ".join(options))])
    return Attempt(options, inspections[-1], output.getvalue())


def list_remedies(problem: str) -> list[str]:
    """Return the alternatives that `problem` prints, each as options that can be pasted."""
    arguments: list[Argument] = []

    def mark_argument(argument: Argument) -> str:
        arguments.append(argument)
        return "\0"

    message = to_message(problem)
    separators = message.format_arguments(mark_argument).split("\0")
    pattern = "(.+?)".join(map(re.escape, separators))
    printed_flags = re.fullmatch(pattern, format_message(message), re.DOTALL).groups()
    remedies, is_open = [], False
    for separator, argument, flags in zip(separators, arguments, printed_flags, strict=False):
        if argument.value is None:  # names an option, but is not a remedy to paste
            is_open = False
            continue
        if is_open and _CONJUNCTION.fullmatch(separator):
            remedies[-1] += f" {flags}"
        else:
            remedies.append(flags)
        is_open = True
    return list(dict.fromkeys(remedies))


def follow_remedies(arguments: Sequence[str], options: tuple[str, ...] = ()) -> Iterator[Attempt]:
    """Yield the run with `options`, and then, breadth first, those that its refusals lead to.

    A refusal may be a question with several answers. Each is tried, since the user knows which is
    true. Problems are addressed in order, and those that have only one remedy all at once.
    """
    queue, visited = deque([options]), set()
    while queue and len(visited) < MAX_RUN_COUNT:
        if frozenset(current := queue.popleft()) in visited:
            continue
        visited.add(frozenset(current))
        yield (attempt := run_check(arguments, current))
        problems = attempt.inspection.problems if attempt.inspection else ()
        choices = [[x for x in list_remedies(problem) if x not in current] for problem in problems]
        certain = [remedies[0] for remedies in choices if len(remedies) == 1]
        if certain and len(next(filter(None, choices))) == 1:
            queue.append((*current, *dict.fromkeys(certain)))
        else:
            queue += [(*current, remedy) for remedy in next(filter(None, choices), [])]

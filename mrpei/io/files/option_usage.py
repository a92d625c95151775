"""Detect options that have no effect on any input.

One option may be given for several inputs, and needs to match only one of them. Each reader
therefore records whether the option matched, and the call checks the records before it fits.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import reduce

from mrpei.core.errors import InputError
from mrpei.core.messages import Argument, Message
from mrpei.data.labels import format_suggestion

type LabelCheck = Callable[[Mapping[str, set[str]]], None]
type _OptionKey = tuple[Argument | Message, str]  # an option and one of its values


@dataclass
class _OptionRecords:
    """The records of one outermost call."""

    matched: set[_OptionKey] = field(default_factory=set)
    reasons: dict[_OptionKey, list[str]] = field(default_factory=lambda: defaultdict(list))
    candidates: dict[_OptionKey, set[str]] = field(default_factory=lambda: defaultdict(set))
    labels: dict[str, set[str]] = field(default_factory=lambda: {"party": set(), "area": set()})
    label_checks: list[LabelCheck] = field(default_factory=list)


_OPTION_RECORDS: ContextVar[_OptionRecords | None] = ContextVar("option_records", default=None)


@contextmanager
def track_options() -> Iterator[None]:
    """Collect records within a block or a decorated function, and check them when it returns.

    A nested block adds to the records of the outermost one.

    Examples
    --------
    >>> with track_options():
    ...     record_option(Argument("ignore"), "Totl", False, "no such column", ["Total"])
    Traceback (most recent call last):
    mrpei.core.errors.InputError: ignore 'Totl' has no effect: no such column. Did you mean 'Total'?
    """
    token = _OPTION_RECORDS.set(_OPTION_RECORDS.get() or _OptionRecords())
    try:
        yield
        require_effective_options()
    finally:
        _OPTION_RECORDS.reset(token)


def record_option(
    option: Argument | Message, value: str, matched: bool, reason: str, choices: Iterable[str] = ()
) -> None:
    """Record whether `value` matched one input, or else the `reason` and the valid `choices`."""
    if (records := _OPTION_RECORDS.get()) is None:
        return
    if matched:
        records.matched.add((option, value))
    else:
        records.reasons[option, value].append(reason)
        records.candidates[option, value].update(choices)


def record_labels(kind: str, labels: Iterable[str]) -> None:
    """Record an input's labels of one `kind`, ``party`` or ``area``, for `add_label_check`."""
    if (records := _OPTION_RECORDS.get()) is not None and records.label_checks:
        records.labels[kind].update(labels)


def add_label_check(check: LabelCheck) -> None:
    """Call `check` with the labels of all inputs, by kind, when the options are checked."""
    if (records := _OPTION_RECORDS.get()) is not None:
        records.label_checks.append(check)


def require_effective_options() -> None:
    """Raise an `InputError` that names each recorded option that matched no input."""
    if (records := _OPTION_RECORDS.get()) is None:
        return
    messages = [
        t"{option} {value!r} has no effect: {'; '.join(dict.fromkeys(reasons))}."
        t"{format_suggestion(value, records.candidates[option, value])}"
        for (option, value), reasons in records.reasons.items()
        if (option, value) not in records.matched
    ]
    if messages:
        records.reasons.clear()
        raise InputError(reduce(lambda left, right: t"{left} {right}", messages))
    for check in records.label_checks:
        check(records.labels)

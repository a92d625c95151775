"""The errors that mrpei raises, and the wording that messages share."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral

from mrpei.core.messages import Argument, Message, Text, to_message


class InputError(ValueError):
    """An input can't be used as it is. The message names the table and the value at fault.

    Its `message` has the `code`, the `subject` and the `remedy` as data.
    """

    def __init__(self, message: Text) -> None:
        self.message = to_message(message)
        super().__init__(self.message)


class FitError(RuntimeError):
    """No area could be fitted, though the input was accepted. The message gives the causes."""


_COLLECTED_ERRORS: ContextVar[list[Message] | None] = ContextVar("collected_errors", default=None)


def report_error(message: Text) -> None:
    """Raise an `InputError`, or inside `collect_errors` record the message and return."""
    if (errors := _COLLECTED_ERRORS.get()) is None:
        raise InputError(message)
    errors.append(to_message(message))


@contextmanager
def collect_errors() -> Iterator[list[Message]]:
    """Collect the errors that a block reports, up to the first that it raises.

    Examples
    --------
    >>> with collect_errors() as errors:
    ...     report_error("One.")
    ...     raise InputError("Two.")
    >>> errors
    ['One.', 'Two.']
    """
    errors: list[Message] = []
    token = _COLLECTED_ERRORS.set(errors)
    try:
        yield errors
    except InputError as error:
        errors.append(error.message)
    finally:
        _COLLECTED_ERRORS.reset(token)


def format_labels(labels: Iterable[object], max_count: int = 8) -> str:
    """Quote labels for a message.

    Examples
    --------
    >>> format_labels(["Ward 1", "Ward 2", "Ward 3"], max_count=2)
    "'Ward 1', 'Ward 2' and 1 more"
    """
    return join_truncated((repr(str(label)) for label in labels), max_count)


def join_truncated(phrases: Iterable[str], max_count: int = 8) -> str:
    """Join the first `max_count` phrases, and count the rest."""
    items = list(phrases)
    suffix = f" and {len(items) - max_count:,} more" if len(items) > max_count else ""
    return ", ".join(items[:max_count]) + suffix or "none"


def format_count(number: float, noun: str) -> str:
    """Format a count with its noun, in the singular or the plural.

    Examples
    --------
    >>> format_count(1, "unit"), format_count(1507, "unit")
    ('1 unit', '1,507 units')
    """
    return f"{number:,.0f} {noun}{'' if number == 1 else 's'}"


def require_at_least(minimum: float, **values: float) -> None:
    """Raise `InputError` unless each of `values` is finite and at least `minimum`."""
    for name, value in values.items():
        if not minimum <= value < float("inf"):
            raise InputError(t"{Argument(name)} must be at least {minimum:g}; got {value}.")


def require_integer(minimum: int, **values: int) -> None:
    """Raise `InputError` unless each of `values` is an integer of at least `minimum`."""
    for name, value in values.items():
        if not isinstance(value, Integral):
            raise InputError(t"{Argument(name)} must be a whole number; got {value!r}.")
    require_at_least(minimum, **values)

"""Notes and error messages as data, which Python, the terminal and the page each format."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from string.templatelib import Interpolation, Template, convert
from typing import Any, Self

type Text = str | Template


@dataclass(frozen=True)
class Argument:
    """An argument of a public function, and optionally a value, as a message mentions it."""

    name: str
    value: object = None

    def __str__(self) -> str:
        return self.name if self.value is None else f"{self.name}={self.value!r}"


class Message(str):
    """A note or an error. Its string value is the wording for Python callers.

    Attributes
    ----------
    code
        The kind of message, such as ``unmatched_units``.
    subject
        The table, column or party that it is about.
    affected_count
        The number of votes or people that it is about, if known.
    is_warning
        Whether a note needs the user's attention. The terminal prints only those by default.

    Examples
    --------
    >>> remedy = t"Give {Argument('drop_unmatched', True)}."
    >>> message = Message("Two units are unmatched.", code="unmatched_units", remedy=remedy)
    >>> message
    'Two units are unmatched. Give drop_unmatched=True.'
    >>> message.format_arguments(lambda argument: argument.name.upper()).remedy
    'Give DROP_UNMATCHED.'
    """

    code: str
    subject: str
    affected_count: float | None
    is_warning: bool
    _text_parts: tuple[str | Argument, ...]
    _remedy_parts: tuple[str | Argument, ...]

    def __new__(
        cls,
        text: Text,
        code: str = "",
        *,
        subject: str = "",
        affected_count: float | None = None,
        remedy: Text = "",
        is_warning: bool = False,
    ) -> Self:
        """Build a message from strings or t-strings, which may hold `Argument` or `Message`."""
        text_parts, remedy_parts = tuple(_split_text(text)), tuple(_split_text(remedy))
        self = super().__new__(cls, "".join(map(str, _join_parts(text_parts, remedy_parts))))
        self.code, self.subject, self.is_warning = code, subject, is_warning
        self.affected_count = None if affected_count is None else float(affected_count)
        self._text_parts, self._remedy_parts = text_parts, remedy_parts
        return self

    @property
    def remedy(self) -> str:
        """What the user can do about it."""
        return "".join(map(str, self._remedy_parts))

    @property
    def arguments(self) -> list[Argument]:
        """The arguments that the text and the remedy mention, in order."""
        return [x for x in (*self._text_parts, *self._remedy_parts) if isinstance(x, Argument)]

    def format_arguments(self, format_argument: Callable[[Argument], str]) -> Self:
        """Return the message with another wording of each argument, such as its flag."""
        text, remedy = (
            "".join(part if isinstance(part, str) else format_argument(part) for part in parts)
            for parts in (self._text_parts, self._remedy_parts)
        )
        record: dict[str, Any] = {**self.to_record(), "text": text, "remedy": remedy}
        return type(self)(**record)

    def to_record(self) -> dict[str, Any]:
        """Return the arguments of the constructor, as JSON values."""
        fields = ("code", "subject", "affected_count", "remedy", "is_warning")
        text = "".join(map(str, self._text_parts))
        return {"text": text} | {name: getattr(self, name) for name in fields}


def to_message(text: Text) -> Message:
    """Return `text` as a message, with its data if it is one already."""
    return text if isinstance(text, Message) else Message(text)


def _join_parts(
    text: tuple[str | Argument, ...], remedy: tuple[str | Argument, ...]
) -> tuple[str | Argument, ...]:
    return (*text, " ", *remedy) if any(remedy) else text


def _split_text(text: Text) -> Iterator[str | Argument]:
    for item in text if isinstance(text, Template) else [text]:
        value = item.value if isinstance(item, Interpolation) else item
        if isinstance(value, Message):
            yield from _join_parts(value._text_parts, value._remedy_parts)
        elif isinstance(value, Template):
            yield from _split_text(value)
        elif isinstance(item, Interpolation) and not isinstance(value, Argument):
            yield format(convert(value, item.conversion), item.format_spec)
        else:
            yield value


class Notes(list[str]):
    """The notes on the table `name`."""

    def __init__(self, name: str, notes: Iterable[str] = ()) -> None:
        super().__init__(notes)
        self.name = name

    def add(
        self,
        code: str,
        text: Text,
        count: float | None = None,
        *,
        remedy: Text = "",
        warn: bool = False,
    ) -> None:
        """Append a note about `count` votes or people. With `warn`, it needs attention."""
        fields: dict[str, Any] = {"affected_count": count, "remedy": remedy, "is_warning": warn}
        self.append(Message(t"{self.name}: {text}", code, subject=self.name, **fields))

"""Render layouts as TOML, with each open problem and its candidate options as comments."""

import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import tomlkit

from mrpei.core.messages import Argument, to_message
from mrpei.io.files.layout import Layout

_HEADER = "Written by mrpei check, for --layout."
_INSTRUCTIONS = (
    "To answer a question, uncomment the option that is true, and replace any placeholder in "
    "capitals. A key may occur only once in a section, so merge it with an equal one."
)
_COMMENT_WIDTH = 98
_LIST_OPTIONS = tuple(name for name, value in vars(Layout()).items() if value == ())


@dataclass(frozen=True, eq=False)
class LayoutSection:
    """One input's options and messages. Without a `role`, they are the top-level options."""

    role: str | None
    title: str
    layout: Layout
    notes: Sequence[str]
    problems: Sequence[str]


def render_layout_file(
    sections: Sequence[LayoutSection], problems: Sequence[str], format_text: Callable[[str], str]
) -> str:
    """Return the text of a layout file. `problems` are those of no single input."""
    lines = _format_comment(_HEADER)
    if problems or any(section.problems for section in sections):
        lines += _format_comment(_INSTRUCTIONS)
    for problem in problems:
        lines += ["", *_format_comment(f"QUESTION: {format_text(problem)}")]
    for section in sections:
        lines += ["", *_format_comment(format_text(section.title))]
        if section.role:
            lines.append(f"[{section.role}]")
        for name, value in vars(section.layout).items():
            lines += _format_option(name, value) if value else []
        for label, messages in (("NOTE", section.notes), ("QUESTION", section.problems)):
            for message in messages:
                lines += _format_comment(f"{label}: {format_text(message)}")
                candidates = (
                    line
                    for argument in to_message(message).arguments
                    for line in _format_candidate(argument, section.layout)
                )
                lines += [f"# {line}" for line in dict.fromkeys(candidates)]
    return "\n".join(lines) + "\n"


def _format_comment(text: str) -> list[str]:
    """Wrap `text` as comments. Control characters are escaped, since they could end a comment."""
    printable = "".join(x if x.isprintable() else repr(x)[1:-1] for x in text)
    lines = textwrap.wrap(printable, _COMMENT_WIDTH, break_long_words=False, break_on_hyphens=False)
    return [f"## {line}" for line in lines]


def _format_option(name: str, value: Any) -> Iterator[str]:
    """Yield an option as assignments. A mapping has dotted keys, so that lines can be added."""
    for key, item in value.items() if isinstance(value, Mapping) else [(None, value)]:
        keys = tomlkit.key(name if key is None else [name, str(key)])
        items = list(item) if isinstance(item, tuple | list) else [item]
        literal = tomlkit.item(items[0] if len(items) == 1 else items)
        yield f"{keys.as_string()} = {literal.as_string()}"


def _format_candidate(argument: Argument, layout: Layout) -> Iterator[str]:
    """Yield the assignments that give `layout` the value of `argument`, if it is a layout's."""
    scope, _, name = argument.name.partition(".")
    if scope != "Layout" or (value := argument.value) is None:
        return
    if name in _LIST_OPTIONS:
        added = value if isinstance(value, tuple | list) else [value]
        value = [*(() if name == "parties" else getattr(layout, name)), *added]
    yield from _format_option(name, value)

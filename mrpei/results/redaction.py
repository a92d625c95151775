"""Removing directories from the paths in saved files, which users share and publish."""

import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

_FILE_SUFFIX_PATTERN = re.compile(
    r"\.(csv|tsv|txt|xls[xmb]?|ods|parquet|nc|toml|(geo)?json|gz|zip)\b", re.I
)
_PATH_ROOT_PATTERN = r"(?:~?/|\.{1,2}[/\\]|[A-Za-z]:[/\\]|\\\\)"
# A party such as CDU/CSU has a slash too, but does not start at a root. Only a quoted path, as in
# the message of an OSError, is taken to have spaces.
_DIRECTORY_PATTERN = re.compile(
    rf"(?<=['\"]){_PATH_ROOT_PATTERN}[^'\"\n]*[/\\](?=[^'\"\n]*['\"])"
    rf"|(?<![^\s'\"(=]){_PATH_ROOT_PATTERN}(?:[^\s'\"/\\]+[/\\]+)+"
)
# Options of a recorded command whose values are never paths, and always paths.
_TEXT_OPTIONS, _PATH_OPTIONS = ("title", "source"), ("fit", "layout", "names", "map")
# Text under these keys is for people. Other values, such as labels and formulas, must stay exact.
_MESSAGE_KEYS = ("command", "failures", "inputs", "notes", "note_records")


def build_redactor(
    inputs: Mapping[str, str], command: Sequence[str] = ()
) -> Callable[[object], str]:
    """Return a function that replaces each path in a text by its file name.

    The paths of `inputs` and `command` are matched exactly, and others by a pattern.
    """
    typed_paths = _find_command_paths(command)
    names = {path: PureWindowsPath(path).name for path in (*inputs.values(), *typed_paths)}
    # Elections are often kept as files of one name in two directories. A bare name that was not
    # typed comes from a loaded fit, and may be the same file as another input.
    paths = {PureWindowsPath(x) for x in inputs.values() if names[x] != x or x in typed_paths}
    name_counts = Counter(path.name for path in paths)
    for role, path in reversed(dict(inputs).items()):
        if name_counts[name := PureWindowsPath(path).name] > 1:
            names[path] = f"{role}-{name}"
    # These may have spaces, at which the pattern stops. They become a root that it removes.
    home = os.path.expanduser("~")  # noqa: PTH111  Path.home raises if the user has no home
    for directory in (Path(home), Path(sys.prefix)):
        if len(directory.parts) > 2:
            names[str(directory / "_")[:-1]] = "~/_/"
    names = {
        text: name for path, name in names.items() if name for text in (path, repr(path)[1:-1])
    }
    known_path = re.compile(
        "|".join(rf"(?<!\w){re.escape(path)}" for path in sorted(names, key=len, reverse=True))
        or "(?!)"
    )

    def redact_paths(value: object) -> str:
        return _DIRECTORY_PATTERN.sub("", known_path.sub(lambda match: names[match[0]], str(value)))

    return redact_paths


def redact_metadata(metadata: dict[str, Any]) -> dict[str, Any]:
    """Redact the paths in JSON data that has a result's `inputs`, and optionally its `settings`."""
    inputs = metadata.get("inputs", {})
    redact = build_redactor(inputs, metadata.get("settings", {}).get("command", ()))

    def redact_value(value: Any, is_message: bool) -> Any:
        if isinstance(value, dict):
            return {
                key: redact_value(item, is_message or key in _MESSAGE_KEYS)
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [redact_value(item, is_message) for item in value]
        is_redacted = isinstance(value, str) and (is_message or value in inputs.values())
        return redact(value) if is_redacted else value

    return redact_value(metadata, False)


def _find_command_paths(command: Sequence[str]) -> list[str]:
    paths = []
    for previous, word in zip(["", *command], command, strict=False):
        option, value = word.split("=", 1) if re.match(r"--[\w-]+=", word) else (previous, word)
        option = option[2:] if option.startswith("--") else ""
        is_path = (
            _FILE_SUFFIX_PATTERN.search(value)
            or re.match(_PATH_ROOT_PATTERN, value)
            or option in _PATH_OPTIONS
        )
        if is_path and option not in _TEXT_OPTIONS:
            paths.append(re.sub(r"^\w+=", "", value))  # as in COLUMN=FILE
    return paths

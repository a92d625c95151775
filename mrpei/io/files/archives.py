"""Select and decompress the member of a zip archive that holds the table."""

import io
import zipfile
from collections.abc import Callable, Collection
from pathlib import Path, PurePosixPath

from mrpei.core.errors import InputError, format_labels
from mrpei.core.messages import Argument, Message, Notes
from mrpei.data.labels import format_suggestion
from mrpei.io.files.limits import require_byte_count

MAX_MEMBERS = 100_000
_MEMBER_SIGNATURE = b"PK\x01\x02"  # which starts each entry of the index
_MAX_SAMPLED_MEMBERS = 50
_SAMPLE_BYTE_COUNT = 100_000


def open_archive(name: object, content: bytes) -> zipfile.ZipFile:
    """Open a zip archive, unless the index of its members would itself exhaust the memory."""
    if content.count(_MEMBER_SIGNATURE) > MAX_MEMBERS:
        raise InputError(f"{name} has more than {MAX_MEMBERS:,} members. Extract the table first.")
    return zipfile.ZipFile(io.BytesIO(content))


def read_member(
    path: Path,
    selection: str | None,
    table_suffixes: Collection[str],
    has_header: Callable[[bytes], bool],
    notes: Notes,
) -> tuple[str, bytes, str | None]:
    """Return a member's name and content, and what remains of `selection` to name its sheet.

    `selection` is a member, a member and a sheet as in ``a.xlsx/2024``, or a sheet. By default, the
    member is the only one that has one of `table_suffixes`, or whose start `has_header` accepts.
    """
    with open_archive(path, path.read_bytes()) as archive:
        # macOS adds a hidden file of metadata for each member.
        names = [x for x in archive.namelist() if x[-1] != "/" and PurePosixPath(x).name[0] != "."]
        if not names:
            raise InputError(f"{path} is empty.")
        if any(archive.getinfo(name).compress_type > zipfile.ZIP_DEFLATED for name in names):
            # For the other methods, `zipfile` decompresses without a bound on the output.
            raise InputError(f"{path} is not compressed with Deflate. Extract it first.")
        candidates, sheet_name = _match_members(names, selection)
        if 1 < len(candidates) <= _MAX_SAMPLED_MEMBERS:
            candidates = [
                name
                for name in candidates
                if PurePosixPath(name).suffix.lower() in table_suffixes
                or has_header(archive.open(name).read(_SAMPLE_BYTE_COUNT))
            ] or candidates
        if len(candidates) > 1:
            text = f"{path} has several members: {format_labels(candidates, 20)}."
            remedy = t"Name one, as in {Argument('Layout.sheet', candidates[0])}."
            if sheet_name is not None:
                text += f" None is {sheet_name!r}.{format_suggestion(sheet_name, names)}"
            raise InputError(Message(text, "several_members", subject=str(path), remedy=remedy))
        [name] = candidates
        if others := [x for x in names if x != name]:
            notes.add("member_selected", f"read {name!r}, and not {format_labels(others)}.")
        require_byte_count(path, byte_count := archive.getinfo(name).file_size)
        with archive.open(name) as member:
            return name, member.read(byte_count), sheet_name


def _match_members(names: list[str], selection: str | None) -> tuple[list[str], str | None]:
    """Return the members that `selection` names, or else all, and the rest of `selection`."""
    if selection is not None:
        for spell in (str, lambda name: PurePosixPath(name).name):
            prefixes = {name: f"{spell(name)}/" for name in names}
            if matches := [x for x in names if f"{selection}/".startswith(prefixes[x])]:
                return matches, selection[len(prefixes[matches[0]]) :] or None
    return names, selection

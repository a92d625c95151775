"""An exclusive lock on an output directory, which need not exist yet."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from mrpei.core.errors import InputError
from mrpei.core.messages import Message

# Long enough for `mrpei report` to write its files. Runs don't queue, since a queue has no order:
# an older forecast could acquire the lock after a newer one.
_TIMEOUT_SECONDS = 1.0


class DirectoryLockedError(InputError):
    """Another run holds the lock on the output directory."""


def get_working_parent(directory: Path) -> Path:
    """Return the directory for the lock file and the recovered results of a resolved `directory`.

    That is its parent, unless the parent is read-only or on another file system.
    """
    is_isolated = os.path.ismount(directory) or not os.access(directory.parent, os.W_OK)
    return directory if directory.is_dir() and is_isolated else directory.parent


def get_lock_path(directory: Path) -> Path:
    """Return the path of the lock file of a resolved `directory`."""
    return get_working_parent(directory) / f".{directory.name}.lock"


@contextmanager
def lock_directory(directory: Path, timeout: float = _TIMEOUT_SECONDS) -> Iterator[None]:
    """Hold the lock on `directory`. The operating system releases it if the process is killed."""
    from filelock import FileLock, Timeout  # only commands that write pay for the import

    lock_path = get_lock_path(directory.resolve())
    with ExitStack() as stack:
        for parent in reversed(lock_path.parents):
            if not parent.exists():
                parent.mkdir(exist_ok=True)
                stack.callback(_remove_if_empty, parent)
        try:
            stack.enter_context(FileLock(lock_path, timeout=timeout))
        except Timeout:
            text = f"{directory} is locked by another run that is writing to it."
            remedy = "Start again when that run has finished, or name another output directory."
            raise DirectoryLockedError(Message(text, "directory_locked", remedy=remedy)) from None
        try:
            yield
        finally:
            # Unlinking before the release is safe, since filelock rejects an unlinked inode.
            # Windows refuses it, and there filelock unlinks the file on release.
            with suppress(OSError):
                lock_path.unlink()


def _remove_if_empty(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()

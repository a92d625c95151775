"""A thread-safe progress bar, through which jobs are also cancelled."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.util import find_spec
from typing import TYPE_CHECKING

from rich.console import Console

if TYPE_CHECKING:
    from rich.progress import Progress

_COMPILING_MESSAGE = "Compiling for this machine. Later runs skip this, whatever their data."
_IS_CANCELED: ContextVar[Callable[[], bool]] = ContextVar("is_canceled", default=lambda: False)


class ProgressTracker:
    """The progress of the runs of one fit. Setting `stopped` cancels them."""

    def __init__(self, bar: "Progress", title: str, run_count: int) -> None:
        self._bar, self._title, self._run_count = bar, title, run_count
        self._task = bar.add_task(f"{title}: preparing", total=None)
        self._fractions: dict[str, float] = {}
        self._lock = threading.Lock()
        self.stopped = threading.Event()
        self._is_canceled = _IS_CANCELED.get()

    def report_progress(self, run: str, fraction: float, extended: bool = False) -> None:
        """Set the completed fraction of `run`, or raise `KeyboardInterrupt` if it is cancelled."""
        if self.stopped.is_set() or self._is_canceled():
            raise KeyboardInterrupt
        with self._lock:
            # Each stage of a run reports from 0. The bar restarts only if there is a single run.
            is_single_run = self._run_count == 1
            minimum = 0 if is_single_run else self._fractions.get(run, 0)
            self._fractions[run] = max(fraction, minimum)
            title = f"{self._title}: extending" if extended and is_single_run else self._title
            completed = sum(self._fractions.values())
            self._bar.update(
                self._task, description=title, completed=completed, total=self._run_count
            )


@contextmanager
def track_progress(title: str, show: bool, run_count: int = 1) -> Iterator[ProgressTracker]:
    """Show a bar on standard error, if that is a terminal, or a notebook with ipywidgets.

    With `show`, the notice that kernels are compiling is printed on any standard error.
    """
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    from mrpei.core.numerics.compiling import notify_on_compile

    console = Console(stderr=True)
    is_visible = find_spec("ipywidgets") if console.is_jupyter else console.is_terminal
    with (
        Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            console=console,
            transient=True,
            disable=not (show and is_visible),
        ) as bar,
        notify_on_compile(lambda: console.print(_COMPILING_MESSAGE) if show else None),
    ):
        yield ProgressTracker(bar, title, run_count)


def run_cancelable[Output](job: Callable[[], Output], is_canceled: Callable[[], bool]) -> Output:
    """Run `job`, whose fits raise `KeyboardInterrupt` once `is_canceled` returns true."""
    token = _IS_CANCELED.set(is_canceled)
    try:
        return job()
    finally:
        _IS_CANCELED.reset(token)

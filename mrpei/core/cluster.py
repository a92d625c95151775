"""A Dask cluster, as an executor for jobs."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, InvalidStateError
from contextlib import closing, contextmanager, suppress
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from mrpei.core.errors import InputError, format_labels
from mrpei.core.messages import Argument
from mrpei.core.progress import run_cancelable

_CONNECTION_TIMEOUT_SECONDS = 10
# Long enough for Dask to restart a worker process on a loaded machine.
_WORKER_TIMEOUT_SECONDS = 30
_POLL_INTERVAL_SECONDS = 0.5
_SCHEDULER_LOST = "the scheduler was lost; restart the cluster and run again"


@contextmanager
def connect_cluster(scheduler: str | Executor | None) -> Iterator[Executor | None]:
    """Connect to a Dask scheduler's address, or monitor a Dask executor. Yield others unchanged."""
    dask_module = sys.modules.get("distributed.cfexecutor")
    if dask_module and isinstance(scheduler, dask_module.ClientExecutor):
        with closing(_MonitoredExecutor(scheduler, has_had_workers=False)) as cluster:
            yield cluster
        return
    if scheduler is None or isinstance(scheduler, Executor):
        yield scheduler
        return
    # Given no address, Dask would start a cluster of its own.
    if not isinstance(scheduler, str) or not scheduler.strip():
        raise InputError(
            t"{Argument('scheduler')} must be an address or an Executor; got {scheduler!r}."
        )
    try:
        from distributed import Client
        from distributed.utils import silence_logging_cmgr
    except ImportError as error:
        raise InputError(
            "A scheduler needs Dask. In a clone of mrpei, run: pip install '.[dask]'"
        ) from error
    try:
        client = Client(
            scheduler.strip(), timeout=_CONNECTION_TIMEOUT_SECONDS, set_as_default=False
        )
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"No Dask scheduler answers at {scheduler!r}: {error}") from error
    with silence_logging_cmgr(logging.CRITICAL):  # a lost job is reported by its name
        try:
            _require_workers(client, scheduler)
            with closing(_MonitoredExecutor(client.get_executor(pure=False))) as cluster:
                yield cluster
        finally:
            with suppress(OSError):  # an unresponsive scheduler must not cost the finished jobs
                client.close()


class _MonitoredExecutor(Executor):
    """A Dask executor whose jobs fail once the cluster is lost. Dask would queue them forever.

    `executor` is a ``distributed.cfexecutor.ClientExecutor``. Unless it `has_had_workers`, the
    timeout starts with the first worker, since an adaptive cluster has none before any job.
    """

    def __init__(self, executor: Any, has_had_workers: bool = True) -> None:
        self._executor, self._client = executor, executor._client
        self._has_had_workers = has_had_workers
        self._pending: set[Future[Any]] = set()
        self._failure: str | None = None
        self._lock, self._closed = threading.Lock(), threading.Event()
        threading.Thread(target=self._monitor_workers, daemon=True).start()

    def submit[Output](
        self, job: Callable[..., Output], /, *arguments: Any, **options: Any
    ) -> Future[Output]:
        from distributed.client import ClosedClientError

        future: Future[Output] = Future()
        with self._lock:
            if self._failure:
                raise BrokenExecutor(self._failure)
            try:
                task = self._executor.submit(_run_on_worker, partial(job, *arguments, **options))
            except ClosedClientError as error:
                raise BrokenExecutor(_SCHEDULER_LOST) from error
            self._pending.add(future)
        future.add_done_callback(self._pending.discard)
        future.add_done_callback(lambda _: task.cancel())
        task.add_done_callback(partial(_copy_outcome, target=future))
        return future

    def close(self) -> None:
        """Stop monitoring. The client stays open."""
        self._closed.set()

    def _monitor_workers(self) -> None:
        failure = self._wait_for_failure()
        with self._lock:
            self._failure = failure
        for future in self._pending.copy() if failure else ():
            with suppress(InvalidStateError):
                future.set_exception(BrokenExecutor(failure))

    def _wait_for_failure(self) -> str | None:
        """Block until the cluster is lost, and return the cause, or None after `close`."""
        last_seen = time.monotonic()
        while True:
            failure = (
                f"the Dask cluster had no workers for {_WORKER_TIMEOUT_SECONDS} seconds; "
                "restart them and run again"
            )
            try:
                workers = self._client.nthreads(callback_timeout=_CONNECTION_TIMEOUT_SECONDS)
            except Exception:  # the type depends on how far the client has shut down
                failure = _SCHEDULER_LOST
            else:
                self._has_had_workers |= bool(workers)
                if workers or not self._has_had_workers:
                    last_seen = time.monotonic()
            if time.monotonic() - last_seen > _WORKER_TIMEOUT_SECONDS:
                return failure
            if self._closed.wait(_POLL_INTERVAL_SECONDS):
                return None


def _copy_outcome[Output](source: Future[Output], target: Future[Output]) -> None:
    with suppress(InvalidStateError):  # `target` has been cancelled, or has timed out
        if source.cancelled():
            target.cancel()
        elif error := source.exception():
            target.set_exception(error)
        else:
            target.set_result(source.result())


def _run_on_worker[Output](job: Callable[[], Output]) -> Output:
    """Run a job that polls for its own cancellation, since Dask can't stop a running task."""
    from distributed import get_worker

    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    try:
        return run_cancelable(job, lambda: task.state == "cancelled")
    except KeyboardInterrupt:  # would stop the worker
        raise RuntimeError("the job was cancelled") from None


def _require_workers(client: Any, address: str) -> None:
    """Raise `InputError` if the cluster has no workers, or one with another version of mrpei."""
    try:
        client.wait_for_workers(1, timeout=_CONNECTION_TIMEOUT_SECONDS)
    except TimeoutError as error:
        raise InputError(
            f"The scheduler at {address!r} has no workers. Start one: dask worker {address}"
        ) from error
    versions = client.run(version, "mrpei", on_error="return")
    # A worker that has just exited returns another error, and will receive no jobs.
    mismatched = [
        worker
        for worker, installed in versions.items()
        if isinstance(installed, str | PackageNotFoundError) and installed != version("mrpei")
    ]
    if mismatched:
        raise InputError(
            f"These workers lack mrpei {version('mrpei')}: {format_labels(mismatched)}."
        )

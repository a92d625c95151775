"""Independent jobs, and seeds that don't depend on how the jobs are scheduled."""

import hashlib
import os
import queue
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from mrpei.core.cluster import connect_cluster
from mrpei.core.errors import require_integer
from mrpei.core.progress import ProgressTracker, run_cancelable, track_progress
from mrpei.core.threads import limit_native_threads


@dataclass(frozen=True)
class Outcomes[Name, Output]:
    """The outcomes of some jobs, in the order of their submission.

    Attributes
    ----------
    results
        The return value of each job that succeeded.
    failures
        The exception of each job that failed.
    """

    results: dict[Name, Output]
    failures: dict[Name, BaseException]


def get_core_count(jobs: int | None) -> int:
    """Return how many cores to use: `jobs`, or by default all of them."""
    if jobs is None:
        return os.process_cpu_count() or 1  # respects the CPU affinity of a cluster's job
    require_integer(1, jobs=jobs)
    return jobs


def derive_seed(seed: int, name: str) -> np.random.SeedSequence:
    """Derive a job's seed from its name, so that adding an area changes no other area."""
    require_integer(0, seed=seed)
    return np.random.SeedSequence([seed, int.from_bytes(hashlib.sha256(name.encode()).digest())])


@contextmanager
def open_executor(scheduler: str | Executor | None, worker_count: int) -> Iterator[Executor]:
    """Yield the cluster if there is one, or else a thread pool, since kernels release the GIL."""
    with (
        connect_cluster(scheduler) as cluster,
        limit_native_threads(),
        ThreadPoolExecutor(worker_count) as threads,
    ):
        yield cluster or threads


def run_single_threaded[Output](job: Callable[[], Output]) -> Output:
    """Run a job under `limit_native_threads`, in whichever process executes it."""
    with limit_native_threads():
        return job()


def run_jobs[Name, Output](
    jobs: Mapping[Name, Callable[[], Output]],
    executor: Executor,
    tracker: ProgressTracker,
    on_done: Callable[[Name], None] = lambda _: None,
    on_result: Callable[[Name, Output], None] = lambda *_: None,
) -> Outcomes[Name, Output]:
    """Run every job, even if some fail. An interrupt cancels them all, and propagates.

    As each job completes, this thread calls `on_result` if it succeeded, and then `on_done`.
    """
    names, results = {}, {}
    errors: dict[Name, BaseException] = {}
    try:
        for name, job in jobs.items():
            names[_submit_job(executor, job)] = name
        for future in _iterate_completed(names):
            name = names[future]
            try:
                results[name] = future.result()
            except CancelledError:
                errors[name] = ConnectionError("the scheduler was lost, or dropped the job")
            except Exception as error:
                errors[name] = error
            else:
                on_result(name, results[name])
            on_done(name)
    except BaseException:
        tracker.stopped.set()  # only the main thread receives KeyboardInterrupt
        for future in names:
            future.cancel()
        raise
    return Outcomes(
        {name: results[name] for name in jobs if name in results},
        {name: errors[name] for name in jobs if name in errors},
    )


def run_with_progress[Name, Output](
    title: str,
    jobs: Mapping[Name, Callable[[], Output]],
    executor: Executor,
    is_local: bool,
    show: bool,
    on_result: Callable[[Name, Output], None] = lambda *_: None,
) -> Outcomes[Name, Output]:
    """Call `run_jobs` with a bar of its own, through which the fits in local jobs are cancelled."""
    with track_progress(title, show, len(jobs)) as tracker:
        if is_local:
            jobs = {x: partial(run_cancelable, jobs[x], tracker.stopped.is_set) for x in jobs}
        return run_jobs(
            jobs, executor, tracker, lambda x: tracker.report_progress(str(x), 1.0), on_result
        )


def run_in_threads(
    jobs: Iterable[Callable[[], object]], cores: int, tracker: ProgressTracker
) -> None:
    """Run `jobs` on `cores` threads, and raise the exception of the first that fails."""
    with open_executor(None, cores) as threads:
        for error in run_jobs(dict(enumerate(jobs)), threads, tracker).failures.values():
            raise error


def _submit_job[Output](executor: Executor, job: Callable[[], Output]) -> Future[Output]:
    """Submit a job. A broken executor fails that job only, so that finished jobs are kept."""
    try:
        return executor.submit(job)
    except BrokenExecutor as error:
        future: Future[Output] = Future()
        future.set_exception(error)
        return future


def _iterate_completed[Output](futures: Collection[Future[Output]]) -> Iterator[Future[Output]]:
    """Yield futures as they complete. It polls, since a wait without a timeout can miss SIGINT."""
    completed: queue.SimpleQueue[Future[Output]] = queue.SimpleQueue()
    for future in futures:
        future.add_done_callback(completed.put)
    pending_count = len(futures)
    while pending_count:
        with suppress(queue.Empty):
            yield completed.get(timeout=0.1)
            pending_count -= 1


def replicate[Output](
    work: Callable[[int], Output],
    times: int,
    *,
    seed: int = 0,
    jobs: int | None = None,
    scheduler: str | Executor | None = None,
    progress: bool = True,
) -> Outcomes[int, Output]:
    """Call a function, such as one that simulates and fits an election, with many seeds.

    Parameters
    ----------
    work
        Takes a seed. Fits inside it should have ``jobs=1`` and ``progress=False``.
    times
        The number of replicates. They are indexed from 0, and their seeds don't depend on `times`.
    seed, jobs, scheduler, progress
        As in `fit_transitions`.

    Returns
    -------
    Outcomes
        Each replicate's return value, or its exception. One that fails does not stop the others.

    Examples
    --------
    >>> import mrpei
    >>> def check_convergence(seed):
    ...     country = mrpei.simulate(mrpei.CountrySettings(areas=1, parties=2), seed=seed)
    ...     flows = mrpei.fit_transitions(country.before, country.after, jobs=1, progress=False)
    ...     return flows.convergence.converged
    >>> mrpei.replicate(check_convergence, 2).results
    {0: True, 1: True}
    """
    require_integer(1, times=times)
    seeds = [derive_seed(seed, f"replicate {k}").generate_state(1).item() for k in range(times)]
    with open_executor(scheduler, get_core_count(jobs)) as executor:
        replicates = {k: partial(work, job_seed) for k, job_seed in enumerate(seeds)}
        return run_with_progress("Replicates", replicates, executor, scheduler is None, progress)

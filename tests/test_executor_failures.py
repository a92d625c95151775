"""A run whose workers or scheduler are lost stops, and keeps its finished jobs."""

import itertools
import threading
import time
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor

import pytest
from distributed import Client, LocalCluster

import mrpei

SHORT_SAMPLING = mrpei.Sampling(warmup=10, draws=10, max_extension=1)
# The workers are threads of this process, so that jobs can signal the test.
STARTED_SEEDS = []
RELEASED = threading.Event()


def block_after_first_job(seed):
    STARTED_SEEDS.append(seed)
    if len(STARTED_SEEDS) > 1:
        RELEASED.wait(60)
    return seed


@pytest.fixture(name="cluster")
def start_cluster(monkeypatch):
    monkeypatch.setattr("mrpei.core.cluster._WORKER_TIMEOUT_SECONDS", 1, raising=False)
    STARTED_SEEDS.clear()
    RELEASED.clear()
    options = {"processes": False, "protocol": "tcp://", "host": "127.0.0.1"}
    with LocalCluster(
        n_workers=1, threads_per_worker=1, dashboard_address=None, **options
    ) as local_cluster:
        yield local_cluster
        RELEASED.set()


def start_replicates(scheduler):
    """Return a future of three replicates, once the first has finished."""
    future = Future()

    def run_replicates():
        future.set_result(mrpei.replicate(block_after_first_job, 3, scheduler=scheduler))

    threading.Thread(target=run_replicates, daemon=True).start()
    deadline = time.monotonic() + 60
    while len(STARTED_SEEDS) < 2 and time.monotonic() < deadline:
        time.sleep(0.02)
    time.sleep(1)  # for the client to fetch the first result
    return future


@pytest.mark.parametrize("use_address", [True, False])
def test_loss_of_all_workers_keeps_finished_jobs(cluster, use_address):
    with Client(cluster, set_as_default=False) as client:
        scheduler = cluster.scheduler_address if use_address else client.get_executor()
        future = start_replicates(scheduler)
        cluster.sync(cluster.workers[0].close, executor_wait=False)
        outcomes = future.result(timeout=30)
    assert list(outcomes.results.values()) == STARTED_SEEDS[:1]
    assert ["had no workers" in str(x) for x in outcomes.failures.values()] == [True, True]


def test_lost_scheduler_fails_later_jobs_by_name(cluster):
    with Client(cluster, set_as_default=False) as client:
        executor = client.get_executor()
    outcomes = mrpei.replicate(abs, 2, scheduler=executor)
    assert ["scheduler was lost" in str(x) for x in outcomes.failures.values()] == [True, True]


class BreakingExecutor(ThreadPoolExecutor):
    """Rejects jobs after the first `job_limit`, as a process pool does once a worker is killed."""

    def __init__(self, job_limit):
        super().__init__(1)
        self.job_limit, self.job_count = job_limit, 0

    def submit(self, job):
        if self.job_count >= self.job_limit:
            raise BrokenExecutor("a worker was killed")
        self.job_count += 1
        return super().submit(job)


def test_executor_that_breaks_in_any_round_gives_fit_error_or_finished_areas():
    country = mrpei.simulate(mrpei.CountrySettings(areas=2, units=10, parties=2))
    errors = []
    for job_limit in itertools.count():
        with BreakingExecutor(job_limit) as executor:
            try:
                flows = mrpei.fit_transitions(
                    country.before, country.after, sampling=SHORT_SAMPLING, scheduler=executor
                )
                break
            except mrpei.FitError as error:
                errors.append(str(error))
    assert len(errors) > 2
    assert all("a worker was killed" in message for message in errors)
    assert flows.convergence.failures == {"Area 2": "BrokenExecutor: a worker was killed"}
    assert flows.table().query("area == 'Area 1'")["votes"].notna().all()

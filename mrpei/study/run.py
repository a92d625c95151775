"""Run the fits that a study's directory lacks, and save each one as soon as it ends."""

import hashlib
import json
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import partial
from importlib.metadata import version
from itertools import product
from os import PathLike
from pathlib import Path
from typing import Any, Self

import pandas as pd

from mrpei import Sampling
from mrpei.core.errors import FitError, InputError, format_labels, join_truncated, require_integer
from mrpei.core.jobs import get_core_count, open_executor, run_single_threaded, run_with_progress
from mrpei.storage.files import write_csv, write_file_atomically
from mrpei.storage.locking import lock_directory
from mrpei.storage.output_directory import require_empty, require_writable
from mrpei.storage.replacement import find_unused_path
from mrpei.storage.run_file import LoadError, wrap_load_errors
from mrpei.study.design import SCENARIOS
from mrpei.study.methods import METHODS, StudySettings, Trial, fit_trial
from mrpei.study.result import Study

DEFAULT_DATA_SETS = 100
# Two thirds of the iterations of a default run, with about the same sampling error in R-hat.
STUDY_SAMPLING = Sampling(chains=2, warmup=200, draws=800, max_extension=8)
SETTINGS_FILE = "study.json"


def run_study(
    out: str | PathLike[str],
    *,
    data_sets: int = DEFAULT_DATA_SETS,
    scenarios: Iterable[str] = (),
    methods: Iterable[str] = (),
    units: int | None = None,
    sampling: Sampling = STUDY_SAMPLING,
    seed: int = 0,
    jobs: int | None = None,
    scheduler: str | Executor | None = None,
    progress: bool = True,
) -> Study:
    """Simulate elections after the published design, and compare estimated flows with the truth.

    Each fit is saved as soon as it ends. A later call with the same `out` runs only the fits that
    are missing, so it resumes after an interrupt, and can add data sets, scenarios and methods.

    Parameters
    ----------
    out
        A new or empty directory, or that of a study with the same `units`, `sampling` and `seed`.
    data_sets
        The number for each scenario. Raising it does not change the earlier data sets.
    scenarios
        Any of ``"heterogeneous"`` and ``"homogeneous"``, which are study I, and ``"mixture"``,
        which is study II. All by default.
    methods
        Any of ``"paper"``, ``"paper-poll"``, ``"default"``, ``"default-poll"`` and ``"combiner"``.
        All by default.
    units
        The number in each data set. By default 200 in study I, and 600 in study II.
    sampling, seed, jobs, scheduler, progress
        As in `fit_transitions`. Each fit is a job on one core, and the numbers don't depend on
        where it runs.

    Returns
    -------
    Study
        It is also saved in a new directory in `out`. A fit that fails does not stop the others.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as out:
    ...     study = run_study(out, data_sets=1, scenarios=["homogeneous"], methods=["default"])
    >>> study.summary()[["scenario", "method", "data_sets", "converged"]]
          scenario   method  data_sets  converged
    0  homogeneous  default          1          1
    """
    require_integer(1, data_sets=data_sets)
    settings = StudySettings(seed, sampling, units)
    scenarios = _select_names("scenario", scenarios, SCENARIOS)
    methods = _select_names("method", methods, METHODS)
    # Ordered by data set, so that an interrupted run has about as many fits of each kind.
    combinations = product(range(1, data_sets + 1), scenarios, methods)
    trials = [Trial(scenario, number, method) for number, scenario, method in combinations]
    with (
        open_executor(scheduler, get_core_count(jobs)) as executor,  # fails before any write
        StudyDirectory.reserve_path(Path(out), settings) as directory,
    ):
        # Reading the earlier fits first detects a damaged one before any time is spent.
        outcomes: dict[Trial, pd.DataFrame | str] = {
            trial: directory.read_fit(trial) for trial in trials if trial in directory
        }
        pending = [trial for trial in trials if trial not in outcomes]
        pending_jobs = {
            x: partial(run_single_threaded, partial(fit_trial, x, settings)) for x in pending
        }
        # This process writes each fit, since a worker may not share its file system.
        errors = run_with_progress(
            "Fits", pending_jobs, executor, scheduler is None, progress, directory.write_fit
        ).failures
        failures = {trial: f"{type(x).__name__}: {x}" for trial, x in errors.items()}
        if len(failures) == len(trials):
            raise FitError(f"Every fit failed: {join_truncated(dict.fromkeys(failures.values()))}.")
        outcomes |= {x: failures[x] if x in failures else directory.read_fit(x) for x in pending}
        summary_directory = find_unused_path(directory.path / "summary")
        study = Study.of({trial: outcomes[trial] for trial in trials}, summary_directory)
        study.save(summary_directory)
    return study


def _select_names(kind: str, requested: Iterable[str], known: Collection[str]) -> list[str]:
    names = [requested] if isinstance(requested, str) else list(requested)
    if unknown := [name for name in names if name not in known]:
        raise InputError(
            f"A {kind} must be one of {format_labels(known)}; got {format_labels(unknown)}."
        )
    return [name for name in known if name in names or not names]


@dataclass(frozen=True)
class StudyDirectory:
    """An append-only directory whose files are written atomically."""

    path: Path

    @classmethod
    @contextmanager
    def reserve_path(cls, path: Path, settings: StudySettings) -> Iterator[Self]:
        """Lock a new or empty directory, or that of a study with the same settings."""
        values = asdict(settings)
        requested = {"mrpei": version("mrpei"), **values.pop("sampling"), **values}
        require_writable(path)
        with lock_directory(path):
            if (path / SETTINGS_FILE).exists():
                _require_same_settings(path, requested)
            else:
                require_empty(path)
                path.mkdir(exist_ok=True)
                with write_file_atomically(path / SETTINGS_FILE) as staging:
                    text = json.dumps(requested, indent=2, default=int)
                    staging.write_text(text + "\n", encoding="utf-8")
            (path / "fits").mkdir(exist_ok=True)
            yield cls(path)

    def _get_fit_path(self, trial: Trial) -> Path:
        return self.path / "fits" / f"{trial}.csv"

    def __contains__(self, trial: Trial) -> bool:
        return self._get_fit_path(trial).exists()

    def write_fit(self, trial: Trial, cells: pd.DataFrame) -> None:
        """Save a finished fit, with its checksum as a column."""
        with write_file_atomically(self._get_fit_path(trial)) as staging:
            write_csv(cells.assign(checksum=self._hash_fit(trial, cells)), staging)

    def read_fit(self, trial: Trial) -> pd.DataFrame:
        """Verify and return a finished fit."""
        path = self._get_fit_path(trial)
        with suppress(ValueError, KeyError):  # which include pandas's errors on parsing
            text = pd.read_csv(path, dtype=str, keep_default_na=False)
            checksums = set(text.pop("checksum"))
            if checksums == {self._hash_fit(trial, text)}:
                return pd.read_csv(path).drop(columns="checksum")
        raise LoadError(
            f"{path} is damaged or belongs to another study: its checksum differs. Delete it, and "
            "the same command repeats that fit."
        )

    def _hash_fit(self, trial: Trial, cells: pd.DataFrame) -> str:
        settings = json.loads((self.path / SETTINGS_FILE).read_bytes())
        content = [settings, str(trial), cells.to_csv(index=False, lineterminator="\n")]
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _require_same_settings(path: Path, requested: dict[str, Any]) -> None:
    with wrap_load_errors(path / SETTINGS_FILE):
        stored = dict(json.loads((path / SETTINGS_FILE).read_text(encoding="utf-8")))
    if changed := [name for name in requested if stored.get(name) != requested[name]]:
        old, new = (join_truncated(f"{k}={x.get(k)}" for k in changed) for x in (stored, requested))
        raise InputError(
            f"The study in {path} can resume only with {old}; got {new}. For other settings, name "
            "a new directory."
        )

"""NUTS, by nutpie, for PyMC models and compiled log densities.

Each chain is a separate nutpie run, configured for the maximum length and paused once it has the
requested draws. An extension therefore needs no second warm-up. Draws made while a pause takes
effect are ignored, so the results depend on the seed alone, and not on timing or cores.

nutpie reserves address space for all of a run's draws when it starts. Where that would exceed a
budget, the run is given fewer draws. If more are needed, it restarts from the same seed, which
repeats the same draws.

NUTS stops at the U-turn of the many low-level parameters, which is too soon for the few
hyperparameters to have moved. Trajectories twice as long give those several times the ESS. So a
pilot run measures the tree depth of NUTS, and the chains use one more doubling on every draw.
nutpie's `extra_doublings` would need no pilot, but is not reversible, which biases the draws.
"""

import ctypes
import itertools
import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from numpy.ctypeslib import as_array

from mrpei.core.arrays import Floats
from mrpei.core.sampling.density import LogDensity
from mrpei.core.sampling.sampler import ChainFactory, Observer, Sampling, label_variables

if TYPE_CHECKING:
    import pymc as pm

# More draws don't remove divergences, so a run with too many restarts with a smaller step size.
_RETRY_ACCEPTANCE = (0.96, 0.99)
_PILOT_OPTIONS = {"tune": 100, "draws": 20, "maxdepth": 9}
_ROUND_UP_THRESHOLD = 0.25  # too long a trajectory costs less than too short a one
_SAMPLER_STATS = ["diverging", "energy", "logp", "n_steps", "step_size"]
_POLL_MILLISECONDS = 5
# nutpie reserves this many statistics of the parameter vector's size, though it stores none.
_VECTOR_STATISTIC_COUNT = 10
_SCALAR_STATISTIC_COUNT = 22
_MAX_CHAIN_RESERVATION_BYTES = 4 << 30
_CHAINS_PER_ADDRESS_SPACE = 128  # paused chains keep their reservation, and libraries need theirs


class Nuts:
    """A `Sampler`.

    Parameters
    ----------
    model
        A PyMC model or a compiled log density.
    variables
        The variables to return; all by default.
    target_acceptance
        The acceptance rate that the step size is first tuned to.
    extra_doubling
        Whether trajectories are twice as long as those of NUTS. A whitened model does not need it.
    max_depth
        The maximum tree depth without `extra_doubling`.
    """

    max_attempts = 1 + len(_RETRY_ACCEPTANCE)

    def __init__(
        self,
        model: "pm.Model | LogDensity",
        variables: Sequence[str] | None = None,
        target_acceptance: float = 0.8,
        extra_doubling: bool = True,
        max_depth: int = 10,
    ) -> None:
        self._extra_doubling, self._max_depth = extra_doubling, max_depth
        self._model, self._compiled = model, _compile_nutpie_model(model, variables)
        self._variables = variables or list(self._compiled.shapes)
        self._acceptance_targets = (target_acceptance, *_RETRY_ACCEPTANCE)

    def prepare_chains(
        self, seed: int, sampling: Sampling, attempt: int, check_canceled: Callable[[], None]
    ) -> ChainFactory:
        """Run the pilot, and return the factory of chains."""
        options: dict[str, Any] = {"target_accept": self._acceptance_targets[attempt], "seed": seed}
        pilot_options = options | _PILOT_OPTIONS
        draw_limit = sampling.draws * sampling.max_extension
        options |= {"tune": sampling.warmup, "maxdepth": self._max_depth, "draws": draw_limit}
        if self._extra_doubling:
            with closing(_NutsChain(self._compiled, [], pilot_options)) as pilot:
                for _ in pilot.advance_chain(pilot_options["draws"]):
                    check_canceled()
                _, stats = pilot.collect_draws(pilot_options["draws"])
            doublings = np.log2(1 + stats["n_steps"]).mean()
            max_depth = 1 + math.ceil(doublings - _ROUND_UP_THRESHOLD)
            options |= {"check_turning": False, "maxdepth": max_depth}

        def create_chain(seed: int, observe: Observer | None) -> _NutsChain:
            model = self._compiled
            if observe:
                model = _attach_observer(self._model, model, observe, sampling.warmup)
            return _NutsChain(model, self._variables, options | {"seed": seed})

        return create_chain

    def label_draws(self, variables: Mapping[str, Floats]) -> xr.Dataset:
        """Name the dimensions of variables of shape (chain, draw, ...)."""
        return label_variables(variables, self._compiled.dims, self._compiled.coords)


def _compile_nutpie_model(model: "pm.Model | LogDensity", variables: Sequence[str] | None) -> Any:
    if isinstance(model, LogDensity):
        return model.compile_model()
    import nutpie
    import pytensor

    with pytensor.config.change_flags(numba__fastmath=False):  # see NUMBA_OPTIONS
        return nutpie.compile_pymc_model(model, var_names=variables)


def _attach_observer(density: LogDensity, compiled: Any, observe: Observer, warmup: int) -> Any:
    """Return a compiled model for one chain, which calls `observe` after each draw."""
    record, indices = compiled.compiled_expand_func.ctypes, itertools.count(-warmup)

    def record_and_observe(size: int, record_size: int, pointer: Any, *arguments: Any) -> int:
        observe(next(indices), lambda: density.compute_derived(as_array(pointer, (size,))))
        return record(size, record_size, pointer, *arguments)

    callback = type(record)(record_and_observe)
    address = ctypes.cast(callback, ctypes.c_void_p).value
    return replace(compiled, compiled_expand_func=SimpleNamespace(address=address, owner=callback))


def _get_reservation_budget() -> int:
    """Return how many bytes a chain may reserve for draws that have not been requested yet."""
    if sys.platform != "win32":
        import resource

        limit = resource.getrlimit(resource.RLIMIT_AS)[0]
        if limit != resource.RLIM_INFINITY:
            return min(limit // _CHAINS_PER_ADDRESS_SPACE, _MAX_CHAIN_RESERVATION_BYTES)
    return _MAX_CHAIN_RESERVATION_BYTES


class _NutsChain:
    def __init__(self, model: Any, variables: Sequence[str], options: Mapping[str, Any]) -> None:
        self._model, self._variables, self._options = model, variables, options
        self._sampler: Any = None
        self._trace: Any = None  # once the run has reached its capacity
        self._progress, self._capacity = [0], 0

    def advance_chain(self, draws: int) -> Iterator[float]:
        target = self._options["tune"] + draws
        if draws > self._capacity:
            self._start_run(draws)
        elif self._trace is None:
            self._sampler.resume()
        # The latest draw may be counted before it is stored.
        while self._trace is None and self._progress[0] <= target:
            yield self._progress[0] / target
            with suppress(TimeoutError):
                finished = self._sampler.wait(timeout=_POLL_MILLISECONDS / 1000)
                self._trace, self._sampler = _extract_tables(finished), None
                del finished  # frees the reservation
        if self._trace is None:
            self._sampler.pause()
        yield 1.0

    def _start_run(self, draws: int) -> None:
        """Start from the seed, with capacity for at least `draws` after warm-up."""
        import nutpie

        self.close()
        value_count = sum(map(math.prod, self._model.shapes.values())) + _SCALAR_STATISTIC_COUNT
        draw_bytes = 8 * (value_count + _VECTOR_STATISTIC_COUNT * self._model.n_dim)
        affordable_draws = _get_reservation_budget() // draw_bytes - self._options["tune"]
        self._capacity = max(draws, min(affordable_draws, self._options["draws"]))
        progress = self._progress = [0]
        self._sampler = nutpie.sample(
            self._model,
            chains=1,
            cores=1,
            blocking=False,
            return_raw_trace=True,  # labelling a trace takes as long as sampling a small table
            progress_bar=False,
            progress_rate=_POLL_MILLISECONDS,
            progress_callback=lambda chains: progress.__setitem__(0, chains[0].finished_draws),
            **{**self._options, "draws": self._capacity},
        )

    def collect_draws(self, draws: int) -> tuple[dict[str, Floats], dict[str, Floats]]:
        values, stats = self._trace or _extract_tables(self._sampler.inspect())

        def read_column(table: Any, name: str) -> Floats:
            import pyarrow

            column = pyarrow.array(table.column(name)).slice(self._options["tune"], draws)
            flat = column.flatten() if pyarrow.types.is_nested(column.type) else column
            shape = self._model.shapes[name] if table is values else ()
            return flat.to_numpy(zero_copy_only=False).reshape(draws, *shape)

        return (
            {name: read_column(values, name) for name in self._variables},
            {name: read_column(stats, name) for name in _SAMPLER_STATS},
        )

    def close(self) -> None:
        if self._sampler is not None:
            self._sampler.cancel()
        self._sampler = self._trace = None


def _extract_tables(raw_trace: Any) -> tuple[Any, Any]:
    """Return the Arrow tables of a chain's variables and of the statistics that are kept."""
    (variables,), (stats,) = raw_trace.get_arrow_trace()
    return variables, stats.select(_SAMPLER_STATS)

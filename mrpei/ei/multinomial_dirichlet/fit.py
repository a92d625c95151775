"""Fit the multinomial-Dirichlet model to each area independently."""

from dataclasses import replace
from functools import partial

import numpy as np

from mrpei.core.messages import Message
from mrpei.core.numerics.lanes import from_blocks
from mrpei.core.progress import ProgressTracker
from mrpei.core.sampling.nuts import Nuts
from mrpei.core.sampling.sampler import Sampler, sample_posterior
from mrpei.data.disclosure import find_suppressed_groups
from mrpei.data.elections import Margins, TransitionData
from mrpei.data.labels import NONVOTER
from mrpei.data.table import Table
from mrpei.ei.absence import find_absent_options
from mrpei.ei.area_jobs import AreaFit, AreaFits, AreaJobRunner
from mrpei.ei.config import TransitionConfig
from mrpei.ei.multinomial_dirichlet.density import build_paper_density
from mrpei.ei.multinomial_dirichlet.gamma_priors import PaperModel, build_gamma_prior
from mrpei.ei.multinomial_dirichlet.gibbs import GibbsSampler
from mrpei.ei.multinomial_dirichlet.terms import SAMPLED_VARIABLES, PaperData, build_paper_data
from mrpei.ei.priors.cell_prior import TransitionPrior

# Longer steps than at the usual 0.8 go further per gradient evaluation. Below 0.7, some diverge.
_TARGET_ACCEPTANCE = 0.72
_VOTERS_ONLY_NOTE = Message(
    "The poll has no non-voters, but the model takes it for a sample of all electors. Flows from "
    "parties to Nonvoter will be too low, the more so the larger the poll.",
    "poll_without_nonvoters",
    subject="poll",
    is_warning=True,
)
_HOMOGENEITY_NOTE = Message(
    "The model assumes that a party's voters move alike in every kind of unit. On real elections "
    "they don't, and its intervals are too narrow.",
    "homogeneous_units",
    is_warning=True,
)


def fit_paper_model(
    data: TransitionData,
    prior: TransitionPrior,
    model: PaperModel,
    config: TransitionConfig,
    runner: AreaJobRunner,
) -> AreaFits:
    """Return the areas' fits, and notes."""
    jobs, job_config, poll = {}, replace(config, cores=runner.cores), data.poll
    for area, margins in data.nonempty_areas.items():
        shape, rate = build_gamma_prior(model, prior, margins, data.elections)
        absent = find_absent_options(margins, data.elections)
        area_data = build_paper_data(margins, poll, shape, rate, absent)
        jobs[area] = partial(
            _fit_area, margins, area_data, data.initial_values, job_config, runner.job_tracker
        )
    notes = [_HOMOGENEITY_NOTE]
    if poll is not None and data.elections.counted_nonvoters[1] and poll["vote"].ne(NONVOTER).all():
        notes.insert(0, _VOTERS_ONLY_NOTE)
    return AreaFits(runner.run_stage(jobs), tuple(notes))


def _fit_area(
    margins: Margins,
    data: PaperData,
    initial_values: Table | None,
    config: TransitionConfig,
    tracker: ProgressTracker | None,
) -> AreaFit:
    sampler: Sampler
    if config.gibbs:
        schedule = config.gibbs.build_schedule(config.sampling)
        sampler = GibbsSampler(data, margins, initial_values, schedule)
    else:
        density = build_paper_density(data, margins.get_labels())
        sampler = Nuts(density, target_acceptance=_TARGET_ACCEPTANCE)
    draws = sample_posterior(
        sampler,
        name=margins.area,
        diagnosed=SAMPLED_VARIABLES,
        reported=["votes"],
        sampling=config.sampling,
        derived_ci_prob=config.ci_prob if config.by_unit else None,
        seed=config.seed,
        cores=config.cores,
        tracker=tracker,
    )
    if draws.derived_summary is not None:
        unit_count = len(margins.before)
        unit_flows = from_blocks(draws.derived_summary.swapaxes(0, 1), unit_count)
        # Each respondent is a lower bound on a cell of their unit.
        respondents = from_blocks(data.poll, unit_count).reshape(-1, unit_count).T
        unit_flows = np.where(find_suppressed_groups(respondents), np.nan, unit_flows)
        draws = replace(draws, derived_summary=unit_flows)
    return AreaFit(draws, {"shape": data.shape, "rate": data.rate})

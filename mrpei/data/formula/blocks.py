"""The encoder of each term: which of its effects apply to a row, and with what weights.

The coding of a term's columns decides what a prior on its effects means. By default each group
has an effect and each number is standardised. A user's prior is written for Bambi's columns
instead: contrasts with a reference level, numbers in their own units, and an intercept at the
mean of all columns. A term with such a prior gets those columns.
"""

import itertools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mrpei.core.arrays import Floats, Ints
from mrpei.core.errors import InputError
from mrpei.data.formula.slopes import DEFAULT_RULES, EncodingRules, LinearBasis, Slope, build_slope
from mrpei.data.formula.terms import Term, TermComponent
from mrpei.data.labels import NOT_STATED, require_known
from mrpei.data.table import normalize_name

# A centred term is dense, so its memory grows with the square of its number of effects.
_MAX_CENTRED_EFFECTS = 2000


@dataclass(frozen=True, eq=False)
class TermBlock:
    """A term with its state from the survey. It has an effect for each group and column.

    Attributes
    ----------
    references
        For each factor, the level whose effects are fixed at 0, or None. Empty by default.
    column_means
        The mean of each effect's column, if the columns are centred.
    is_unscaled
        Whether the numbers keep their original units, for a user's prior.
    """

    term: Term
    factors: tuple[TermComponent, ...]
    slopes: tuple[Slope, ...]
    groups: pd.Index
    references: tuple[str | None, ...] = ()
    column_means: Floats | None = None
    is_unscaled: bool = False

    @classmethod
    def from_survey(
        cls, term: Term, survey: pd.DataFrame, rules: EncodingRules = DEFAULT_RULES
    ) -> TermBlock:
        """Find a term's groups and scales in the survey."""
        components = tuple(x.fit_state(survey, rules.clamp_splines) for x in term.components)
        factors = tuple(x for x in components if x.is_categorical(survey))
        slopes = tuple(build_slope(x, survey, rules) for x in components if x not in factors)
        groups = _build_group_index(factors, survey).unique().sort_values()
        return cls(replace(term, components=components), factors, slopes, groups)

    @property
    def width(self) -> int:
        """The number of effects of a group, which exceeds 1 for a call such as ``bs``."""
        return math.prod(len(slope.names) for slope in self.slopes)

    @property
    def size(self) -> int:
        """The number of effects."""
        return len(self.groups) * self.width

    @property
    def is_estimated(self) -> NDArray[np.bool_]:
        """For each effect, whether it is estimated, and not fixed at 0 as a reference level's."""
        return np.repeat(~self._match_references(self.groups), self.width)

    @property
    def is_constant(self) -> bool:
        """Whether one of its numeric components is constant, so that the term has no effect."""
        return any(isinstance(x, LinearBasis) and np.isinf(x.scale).all() for x in self.slopes)

    def _match_references(self, groups: pd.Index) -> NDArray[np.bool_]:
        matches = np.zeros(len(groups), bool)
        for index, reference in enumerate(self.references):
            matches |= groups.get_level_values(index) == reference
        return matches

    def get_effect_labels(self) -> list[str]:
        """Name each effect."""
        groups = [f"[{', '.join(group)}]" if self.factors else "" for group in self.groups]
        columns = list(map("".join, itertools.product(*(slope.names for slope in self.slopes))))
        return [f"{self.term.name}{group}{column}" for group in groups for column in columns]

    def encode_rows(self, data: pd.DataFrame) -> tuple[Ints, Floats, int]:
        """Return the indices and the weights of each row's effects, and the number of effects.

        Groups that the survey lacked have effects too, which are numbered after the block's own.
        An effect can occur twice in a row of a centred block, and its weights are then summed.
        """
        groups = _build_group_index(self.factors, data)
        all_groups = self.groups.append(groups.unique().difference(self.groups))
        weights = np.where(self._match_references(groups), 0.0, 1.0)[:, None]
        for slope in self.slopes:
            products = weights[:, :, None] * slope.encode_rows(data)[:, None, :]
            weights = products.reshape(len(data), -1)
        indices = all_groups.get_indexer(groups)[:, None] * self.width + np.arange(self.width)
        if self.column_means is not None:
            indices = np.hstack([indices, np.tile(np.arange(self.size), (len(data), 1))])
            weights = np.hstack([weights, np.tile(-self.column_means, (len(data), 1))])
        return indices, weights, len(all_groups) * self.width


def _build_group_index(factors: Sequence[TermComponent], data: pd.DataFrame) -> pd.MultiIndex:
    labels = [factor.get_group_labels(data) for factor in factors]
    return pd.MultiIndex.from_arrays(labels or [[""] * len(data)])


def learn_blocks(
    terms: Sequence[Term], survey: pd.DataFrame, prior_names: Collection[str] = ()
) -> tuple[TermBlock, ...]:
    """Return each term's block. `prior_names` are the terms that have a prior from the user."""
    blocks = [TermBlock.from_survey(term, survey) for term in terms]
    common_terms = [term for term in terms if term.components and not term.pooled]
    treatment_coded = _find_treatment_coded(common_terms, prior_names)
    margins = [set(), *map(_get_component_names, common_terms)]
    has_intercept_prior = "Intercept" in prior_names
    for index, block in enumerate(blocks):
        name = block.term.name
        if block.term.pooled and block.term.has_reference:
            raise InputError(f"The pooled term {name!r} has no reference level. Write C(column).")
        if name in treatment_coded:
            block = _apply_treatment_coding(block, margins, survey)
        if name in prior_names:
            block = _use_original_units(block)
        needs_centring = has_intercept_prior or (name in treatment_coded and block.slopes)
        if needs_centring and block.term.components and not block.term.pooled:
            block = _centre_columns(block, survey)
        blocks[index] = block
    return tuple(blocks)


def _get_component_names(term: Term) -> set[str]:
    return {normalize_name(x.name) for x in term.components}


def _find_treatment_coded(terms: Sequence[Term], prior_names: Collection[str]) -> set[str]:
    """Return the terms with a prior or a reference level, and all that interact with them."""
    selected = [term for term in terms if term.name in prior_names or term.has_reference]
    for term in selected:  # the list grows, until it is closed under sharing a component
        names = _get_component_names(term)
        selected += [x for x in terms if x not in selected and _get_component_names(x) & names]
    return {term.name for term in selected}


def _apply_treatment_coding(
    block: TermBlock, margins: list[set[str]], survey: pd.DataFrame
) -> TermBlock:
    """Omit a factor's reference level if the model has the term without that factor."""
    term, names = block.term, _get_component_names(block.term)
    references = tuple(
        _choose_reference(factor, survey)
        if names - {normalize_name(factor.name)} in margins
        else None
        for factor in block.factors
    )
    if len(references) > 1 and set(references) == {None}:
        raise InputError(
            f"A prior or a reference level for the interaction {term.name!r} needs its main "
            f"effects. Write {term.name.replace(':', '*')}."
        )
    slopes = tuple(
        replace(x, mean=np.zeros_like(x.mean)) if isinstance(x, LinearBasis) else x
        for x in block.slopes
    )
    return replace(block, slopes=slopes, references=references)


def _choose_reference(factor: TermComponent, survey: pd.DataFrame) -> str:
    """Return the level that the formula names, or else the lowest in sorted order."""
    if factor.is_sum_coded:
        raise InputError(f"A prior can't be given for S({factor.name}). Write C({factor.name}).")
    labels = factor.get_group_labels(survey)
    if factor.reference is not None:
        problem = f"The reference level of {factor.name!r} is not in the data"
        require_known([factor.reference], sorted(labels.unique()), problem)
        return factor.reference
    values = pd.Series(factor.evaluate_rows(survey))[labels.ne(NOT_STATED)]
    return labels[values.sort_values().index[0]] if len(values) else NOT_STATED


def _use_original_units(block: TermBlock) -> TermBlock:
    """Stop scaling a block's numbers, and reject a prior that could have no effect."""
    if block.is_constant or not block.is_estimated.any():
        raise InputError(
            f"The prior of {block.term.name!r} has no effect, since the term is the same for all "
            "respondents. Remove the term."
        )
    slopes = tuple(
        replace(x, scale=np.ones_like(x.scale)) if isinstance(x, LinearBasis) else x
        for x in block.slopes
    )
    is_unscaled = any(isinstance(x, LinearBasis) for x in slopes)
    return replace(block, slopes=slopes, is_unscaled=is_unscaled)


def _centre_columns(block: TermBlock, survey: pd.DataFrame) -> TermBlock:
    if block.size > _MAX_CENTRED_EFFECTS:
        raise InputError(
            f"With these priors, {block.term.name!r} may have at most {_MAX_CENTRED_EFFECTS:,} "
            f"effects; got {block.size:,}. Make it a pooled term, such as (1|area)."
        )
    indices, weights, size = block.encode_rows(survey)
    totals = np.bincount(indices.ravel(), weights.ravel(), size)
    return replace(block, column_means=totals / len(survey))

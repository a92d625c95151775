"""Reconcile a poll, covariates, zeros, a prior and starting values with two matched elections."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mrpei.core.errors import InputError, format_labels
from mrpei.core.messages import Argument, Notes
from mrpei.data import labels
from mrpei.data.elections import (
    CELL_KEYS,
    Elections,
    KindName,
    StructuralZeros,
    TransitionData,
    Voters,
    build_allowed_mask,
    require_comparable,
    subtract_respondents,
    tabulate_respondents,
)
from mrpei.data.formula.blocks import learn_blocks
from mrpei.data.formula.terms import parse_formula, quote_column
from mrpei.data.labels import ENTRIES, EXITS, NEW_ELECTOR, NONVOTER, require_known
from mrpei.data.parties import Bloc, SameParty
from mrpei.data.table import ALL, Table
from mrpei.data.units import ID_COLUMNS, align_unit_rows, format_unit_keys, get_area_by_unit
from mrpei.io.files.cells import Source
from mrpei.io.people import read_poll
from mrpei.io.reconcile.parties import reconcile_parties
from mrpei.io.tables import read_table

MAX_COVARIATE_COLUMNS = 30
_MAX_ROW_SUM = 1.03  # rounded shares may sum to a little more than 1


@dataclass(frozen=True, eq=False, kw_only=True)
class TransitionInputs:
    """The arguments of `fit_transitions` that refer to the labels and units of the returns.

    `allow_gamma_prior` says whether the model accepts ``shape`` and ``rate`` in `prior`.
    """

    kind: KindName | None = None
    voters: Voters | None = None
    poll: Source | Table | None = None
    answers: Mapping[str, str] | None = None
    same_party: SameParty | None = None
    blocs: Sequence[Bloc] = ()
    order: Sequence[str] = ()
    zeros: Sequence[tuple[str, str]] = ()
    compare: Sequence[tuple[str, str]] = ()
    covariates: Source | None = None
    covariate_formula: str | None = None
    start: Source | None = None
    prior: Source | None = None
    allow_gamma_prior: bool = False


def reconcile_inputs(elections: Elections, inputs: TransitionInputs) -> TransitionData:
    """Read `inputs`, and validate them against `elections`."""
    earlier_options = list(elections.before)
    parties = reconcile_parties(elections, inputs.same_party, inputs.blocs, inputs.order)
    tables, respondents = {}, None
    if (poll := inputs.poll) is not None:
        tables["poll"] = poll if isinstance(poll, Table) else read_poll(poll, inputs.answers)
        respondents = _count_respondents(elections.relabel_table(tables["poll"]), elections)
    if inputs.covariates is not None:
        tables["covariates"] = _read_covariates(
            inputs.covariates, inputs.covariate_formula, elections
        )
    elif inputs.covariate_formula is not None:
        raise InputError(
            t"{Argument('covariate_formula')} needs a table in {Argument('covariates')}."
        )
    if inputs.start is not None:
        table, columns = read_table(inputs.start, "start"), ["share", "alpha"]
        if table.rows.reindex(columns=columns).isna().all(axis=None):
            raise InputError(f"{table.name} has no starting values: it needs 'share' or 'alpha'.")
        tables["start"] = _validate_cell_table(table, columns, elections)
    if zeros := frozenset(_normalize_pairs("zeros", inputs.zeros)):
        _require_feasible_zeros(zeros, elections, respondents)
    comparisons = [
        require_comparable(*pair, earlier_options)
        for pair in _normalize_pairs("compare", inputs.compare)
    ]
    if inputs.prior is not None:
        tables["prior"] = _read_prior(inputs.prior, elections, inputs.allow_gamma_prior)
    return TransitionData(
        elections,
        respondents,
        parties,
        zeros,
        comparisons,
        covariates=tables["covariates"].rows if "covariates" in tables else elections.before[[]],
        initial_values=tables.get("start"),
        prior_table=tables.get("prior"),
        inputs=elections.inputs | {role: table.name for role, table in tables.items()},
        notes=sum((table.notes for table in tables.values()), elections.notes),
    )


def _normalize_label(label: str) -> str:
    return labels.standardize_answer(label) or label


def _normalize_pairs(argument: str, pairs: Iterable[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    for pair in pairs:
        if isinstance(pair, str) or len(pair) != 2:
            raise InputError(f"Each of {argument} must be a pair of labels; got {pair!r}.")
        yield _normalize_label(str(pair[0])), _normalize_label(str(pair[1]))


def _count_respondents(poll: Table, elections: Elections) -> pd.DataFrame:
    """Return `n` by area, unit, past vote and vote. No sum may exceed its count in the returns."""
    rows, units = poll.rows, elections.before.index.to_frame(index=False)
    problem = f"{poll.name} has units that are not counted in both elections"
    require_known(rows["unit"], set(units["unit"]), problem)
    if "area" not in rows or units["area"].eq(ALL).all():
        area_by_unit = get_area_by_unit(units[units["unit"].isin(rows["unit"])], poll.name)
        rows = rows.assign(area=rows["unit"].map(area_by_unit))
    keys = pd.MultiIndex.from_frame(rows[ID_COLUMNS])
    if len(unknown := np.flatnonzero(~keys.isin(elections.before.index))):
        problem = f"the returns have no unit {format_unit_keys(keys[unknown[:1]])}."
        raise poll.build_error(rows.index[unknown[0]], problem)

    # A unit's new electors are entries if it has that many entries, and otherwise non-voters.
    is_new = rows["past_vote"].eq(NEW_ELECTOR)
    new_counts = rows["n"].where(is_new, 0).groupby([rows["area"], rows["unit"]]).transform("sum")
    entry_counts = elections.before.reindex(keys, columns=[ENTRIES])[ENTRIES].to_numpy()
    is_entry = is_new & (new_counts <= entry_counts)
    rows = rows.assign(past_vote=rows["past_vote"].mask(is_new, NONVOTER).mask(is_entry, ENTRIES))

    for column, votes in (("past_vote", elections.before), ("vote", elections.after)):
        labels.require_answers(rows[column], list(votes), poll.name, "the returns")
        counts = votes.fillna(0)
        for (area, unit, option), total in rows.groupby([*ID_COLUMNS, column])["n"].sum().items():
            if total > (count := counts.loc[(area, unit), option]):
                unit_label = format_unit_keys([(area, unit)])
                raise InputError(
                    t"{poll.name}: {total:,.0f} in {unit_label} give {option!r} "
                    t"as {column!r}, but the returns count only {count:,.0f}. The model needs "
                    t"respondents to be among those counted: remove the rows, or leave the answer "
                    t"out with {Argument('answers', {f'{column}:{option}': ''})}."
                )
    return rows.groupby([*ID_COLUMNS, "past_vote", "vote"], as_index=False)[["n"]].sum()


def _require_feasible_zeros(
    zeros: StructuralZeros, elections: Elections, poll: pd.DataFrame | None
) -> None:
    """Reject structural zeros that the returns or the poll contradict."""
    # These import numba, which `check_files` must not load.
    from mrpei.core.numerics.lanes import from_blocks, to_blocks
    from mrpei.core.numerics.raking import reroute_flows

    rows, columns = zip(*zeros, strict=True)
    require_known(rows, list(elections.before), "A zero is not from the earlier election")
    require_known(columns, list(elections.after), "A zero is not to the later election")
    for margins in elections.areas:
        allowed = build_allowed_mask(margins, zeros)
        respondents = tabulate_respondents(poll, margins)
        if len(cells := np.argwhere(respondents.any(axis=2) > allowed)):
            old, new = margins.before.columns[cells[0, 0]], margins.after.columns[cells[0, 1]]
            raise InputError(f"The poll has people who moved from {old!r} to {new!r}, a zero.")
        before, after = map(to_blocks, subtract_respondents(margins, respondents))
        unallocated = reroute_flows(to_blocks(0 * respondents), before, after, allowed)
        if len(units := margins.before.index[from_blocks(unallocated, len(margins.before)) > 0.5]):
            zero_labels = format_labels(f"{old}={new}" for old, new in sorted(zeros))
            unit_labels = format_unit_keys((margins.area, unit) for unit in units)
            raise InputError(
                f"The zeros {zero_labels} can't hold: no table meets the counts of {unit_labels}. "
                "A prior with a share of 0 says that a move is rare."
            )


def _read_covariates(source: Source, formula: str | None, elections: Elections) -> Table:
    """Return the design matrix, with the index of the returns."""
    table, index = read_table(source, "covariates"), elections.before.index
    if elections.areas_as_units and "unit" not in table.rows:
        table = replace(table, rows=table.rows.rename(columns={"area": "unit"}))
    rows = align_unit_rows(table, index[elections.before.any(axis=1)])
    notes = Notes(table.name, table.notes)
    if formula is None:
        # A text column whose values are mostly distinct holds names, and not groups.
        spellings = rows.astype("str").map(labels.normalize_spelling, na_action="ignore")
        is_grouping = spellings.nunique().le(len(rows) / 2)
        used = [x for x in rows if pd.api.types.is_numeric_dtype(rows[x]) or is_grouping[x]]
        formula = " + ".join(map(quote_column, used)) or "1"
        if len(unused := rows.columns.difference(used)):
            text = f"not used, since they seem to be names: {format_labels(unused)}."
            notes.add("name_covariates", text, warn=True)
    terms, term_text = parse_formula(formula, None)[1:], formula.strip().removeprefix("~").strip()
    rows = _validate_covariates(table, rows, sorted({x for term in terms for x in term.columns}))
    blocks = learn_blocks(terms, rows)
    if (column_count := sum(block.size for block in blocks)) > MAX_COVARIATE_COLUMNS:
        raise InputError(
            t"Covariates may have at most {MAX_COVARIATE_COLUMNS} slopes and groups; got "
            t"{column_count:,} from {term_text!r}. Choose some with "
            t"{Argument('covariate_formula')}."
        )
    columns = []
    for block in blocks:
        indices, weights, _ = block.encode_rows(rows)
        values = np.zeros((len(rows), block.size))
        np.add.at(values, (np.arange(len(rows))[:, None], indices), weights)
        encoded = pd.DataFrame(values, rows.index, block.get_effect_labels())
        columns.append(encoded.loc[:, block.is_estimated])
    design = pd.concat(columns, axis=1)
    notes.add("covariate_terms", f"the covariates are {term_text}.")
    if pooled := [term.name for term in terms if term.pooled]:
        notes.add(
            "pooled_covariates",
            f"the effects of {format_labels(pooled)} have the fixed prior of a covariate, so their "
            "standard deviation is not estimated.",
        )
    if len(constant := design.columns[design.groupby(level="area").nunique().max() < 2]):
        text = f"not used, since they differ within no area: {format_labels(constant)}."
        notes.add("constant_covariates", text, warn=True)
    return Table(table.name, design.reindex(index, fill_value=0.0), tuple(notes))


def _validate_covariates(table: Table, rows: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """Return `rows` with the id columns. Each of `columns` must have a value in every row."""
    if not columns:
        raise InputError(
            f"{table.name}: no covariate is used. Its columns are {format_labels(rows)}."
        )
    table.require_columns(columns, "the formula")
    rows = rows.assign(**{name: rows.index.get_level_values(name) for name in ID_COLUMNS})
    for name in columns:
        if len(missing := rows.index[rows[name].isna()]):
            raise InputError(f"{table.name} has no {name!r} for {format_unit_keys(missing)}.")
        if not pd.api.types.is_numeric_dtype(rows[name]):
            labels.require_one_spelling(rows[name], f"{table.name}, column {name!r}")
    return rows


def _read_prior(source: Source, elections: Elections, allow_gamma: bool) -> Table:
    table, columns = read_table(source, "prior"), ["share", "strength", "shape", "rate"]
    is_set = table.rows.reindex(columns=columns).notna()
    share_fields, gamma_fields = is_set[columns[:2]].sum(axis=1), is_set[columns[2:]].sum(axis=1)
    if (is_invalid := (share_fields + gamma_fields).ne(2) | share_fields.eq(1)).any():
        problem = "give either 'share' and 'strength', or 'shape' and 'rate'."
        raise table.build_error(is_invalid.idxmax(), problem)
    if gamma_fields.any() and not allow_gamma:
        remedy = t"'shape' and 'rate' need {Argument('model', 'paper')}."
        raise table.build_error(gamma_fields.idxmax(), remedy)
    if (is_exit := table.rows["to"].eq(EXITS)).any():
        problem = f"{EXITS} is not a choice, and can't be given a prior."
        raise table.build_error(is_exit.idxmax(), problem)
    return _validate_cell_table(table, columns, elections)


def _validate_cell_table(table: Table, columns: list[str], elections: Elections) -> Table:
    """Require cells that are in the returns, and shares that sum to at most 1 in each row."""
    rows = table.rows.reindex(columns=[*CELL_KEYS, *columns])
    rows["area"] = rows["area"].astype("str").fillna(ALL)
    rows[["from", "to"]] = rows[["from", "to"]].map(_normalize_label)
    areas = [ALL, *elections.before.index.unique("area").drop(ALL, errors="ignore")]
    for key, known in zip(CELL_KEYS, (areas, elections.before, elections.after), strict=True):
        require_known(rows[key], list(known), f"{table.name}: {key!r} is not in the returns")
    table = Table(table.name, rows, table.notes)
    table.require_unique(CELL_KEYS)
    row_sums = rows.groupby(["area", "from"])["share"].sum()
    if row_sums.max() > _MAX_ROW_SUM:
        raise InputError(
            f"{table.name}: the shares from {row_sums.idxmax()[1]!r} add up to "
            f"{row_sums.max():.2f}, which is more than 1."
        )
    return table

"""The design matrix in factored form, which fitting and prediction share.

Each effect is a row of one table, which has a column for each option. A person's utilities are a
weighted sum of a few rows. Many people share a part of that sum, such as all those of one area. So
the terms are partitioned into groups by the columns that they use. Each distinct partial sum of a
term group is a *covariate pattern*, and a person has one pattern from each term group.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from mrpei.core.arrays import Floats, Ints

type CsrArrays = tuple[Ints, Ints, Floats]  # indptr, indices and data

# The utility of a party that is not on the ballot. It is finite, so that 0 times it is 0.
OFF_BALLOT = -1e4
# In the kernels, one more pattern costs about as much as one more term group for this many rows.
_ROWS_PER_PATTERN = 30


@dataclass(frozen=True, eq=False)
class TermEncoder:
    """A function from the `columns` of the data to a matrix with a column for each effect."""

    columns: frozenset[str]
    encode: Callable[[pd.DataFrame], sparse.csr_array]


@dataclass(frozen=True, eq=False)
class FactoredDesign:
    """A design matrix, each of whose rows is a sum of covariate patterns."""

    patterns: sparse.csr_array  # the weight of each effect in each pattern
    pattern_indices: Ints  # (rows, term groups)
    term_sizes: tuple[int, ...]  # the number of effects of each term

    @cached_property
    def csr_arrays(self) -> CsrArrays:
        """The patterns, as a kernel takes them."""
        return to_csr_arrays(self.patterns)

    def to_matrix(self, rows: slice | Ints = slice(None)) -> sparse.csr_array:
        """Return the ordinary design matrix of `rows`."""
        first, *others = (self.patterns[indices] for indices in self.pattern_indices[rows].T)
        return sum(others, first)


def to_csr_arrays(matrix: sparse.csr_array) -> CsrArrays:
    """Return the arrays of a sparse matrix, as a kernel takes them."""
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data


def build_sparse_rows(indices: Ints, weights: Floats | None, width: int) -> sparse.csr_array:
    """Build a matrix from each row's column `indices` and their `weights`, which default to 1."""
    indptr = np.arange(len(indices) + 1) * math.prod(indices.shape[1:])
    data = np.ones(indices.size) if weights is None else weights.ravel()
    return sparse.csr_array((data, indices.ravel(), indptr), shape=(len(indices), width))


def factorize_rows(codes: Iterable[Ints]) -> Ints:
    """Return a code for each distinct combination of `codes`, in sorted order."""
    joint, *others = codes
    for code in others:
        joint = pd.factorize(joint * (code.max() + 1) + code, sort=True)[0]
    return joint


def get_representative_indices(codes: Ints) -> Ints:
    """Return the index of one row for each code."""
    indices = np.empty(codes.max() + 1, np.int64)
    indices[codes] = np.arange(len(codes))
    return indices


def encode_design(encoders: Sequence[TermEncoder], data: pd.DataFrame) -> FactoredDesign:
    """Encode `data`, with the effects of the `encoders` concatenated."""
    groups = _group_terms({encoder.columns for encoder in encoders}, data)
    distinct_rows = [data.iloc[get_representative_indices(codes)] for codes in groups.values()]
    blocks: list[list[sparse.csr_array | None]] = [[None] * len(encoders) for _ in groups]
    sizes = []
    for index, encoder in enumerate(encoders):
        group = next(k for k, columns in enumerate(groups) if encoder.columns <= columns)
        blocks[group][index] = matrix = encoder.encode(distinct_rows[group])
        sizes.append(matrix.shape[1])
    indices = np.column_stack(list(groups.values())) + np.cumsum([0, *map(len, distinct_rows)])[:-1]
    return FactoredDesign(sparse.block_array(blocks, format="csr", dtype=float), indices, (*sizes,))


def _group_terms(terms: set[frozenset[str]], data: pd.DataFrame) -> dict[frozenset[str], Ints]:
    """Merge the terms' sets of columns into groups, and return each row's pattern in each."""
    codes = {
        name: pd.factorize(data[name], sort=True, use_na_sentinel=False)[0]
        for name in frozenset().union(*terms)
    }

    def factorize_columns(columns: frozenset[str]) -> Ints:
        return factorize_rows([np.zeros(len(data), np.int64), *(codes[x] for x in sorted(columns))])

    maximal = {x: factorize_columns(x) for x in terms if not any(x < other for other in terms)}
    groups: dict[frozenset[str], Ints] = {}
    for term in sorted(maximal, key=lambda term: (maximal[term].max(), sorted(term))):
        for group in groups:
            joint = factorize_columns(group | term)
            extra_patterns = joint.max() - groups[group].max() - maximal[term].max()
            if extra_patterns * _ROWS_PER_PATTERN < len(data):
                del groups[group]
                groups[group | term] = joint
                break
        else:
            if not any(term <= group for group in groups):
                groups[term] = maximal[term]
    return groups

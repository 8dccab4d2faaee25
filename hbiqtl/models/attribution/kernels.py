"""Posteriors under a mixture of normals, for many pairs side by side.

With P = S^-1, a component that loads r coordinates with covariance U onto the types by G has

    M = G'PG + U^-1      mean = M^-1 G'Pb      covariance = M^-1
    likelihood ~ exp((b'PG mean - b'Pb) / 2) / sqrt(det M det U)

so most components, which have one or two coordinates, cost far less than a K x K solve. Those
with the same G are a *loading*, and share the sums that lead from types to coordinates and back.
"""

import functools
import itertools
import sys
from typing import Any, NamedTuple

import numpy as np

from hbiqtl.accelerate import kernel
from hbiqtl.models.kernels.lanes import WIDTH, Lanes, Rows, sweep, unrolled
from hbiqtl.models.kernels.small_matrices import aligned_zeros

LIKELIHOODS, MARGINS, PRODUCTS = range(3)
"""What is wanted: nothing more, also each type's moments, or also the means of their products."""


class Components(NamedTuple):
    """One entry for each, in the order of their loadings."""

    weights: np.ndarray
    members: np.ndarray
    """(components, types) flags for the types with an effect."""
    correlations: np.ndarray
    variances: np.ndarray
    columns: np.ndarray
    """Of `Sums.columns`, where its weight times likelihood is added."""

    def covariances(self) -> np.ndarray:
        r, both = self.correlations[:, None, None], self.members[:, :, None] & self.members[:, None]
        return both * (r + (1 - r) * np.eye(both.shape[1])) * self.variances[:, None, None]


class Sums(NamedTuple):
    """For each pair. Those that were not wanted are zero."""

    likelihood: np.ndarray
    """But for a factor that depends on S alone. The rest are divided by it."""
    columns: np.ndarray
    mean: np.ndarray
    positive: np.ndarray
    negative: np.ndarray
    """P(> 0) and P(< 0)."""
    square: np.ndarray
    """(pairs, types, types): the mean of beta beta'."""


class Plan(NamedTuple):
    """Components as the kernel takes them."""

    loadings: np.ndarray
    """Each one's rank, and where its gathers, components and scatters end."""
    additions: np.ndarray
    """Rows of the state. A gather sets the first to the sum of the other four, and a scatter adds
    the second to the first."""
    numbers: np.ndarray
    """Each component's weight, and its U^-1 on and off the diagonal."""
    rows: np.ndarray
    """Where each component's column is in the state."""
    wanted: int

    @classmethod
    def of(cls, components: Components, wanted: int) -> "Plan":
        weights, members, r, variances, columns = components
        types, is_one = members.shape[1], (r == 1) | (members.sum(axis=1) < 2)
        # Few ranks are compiled. A coordinate too many has no data, and so changes nothing.
        ranks = np.array([2, min(4, types), types])
        rank = np.where(is_one, 1, ranks[np.searchsorted(ranks, members.sum(axis=1))])
        r = np.where(is_one, 0, r)
        across = 1 + (rank - 1) * r
        off = -r / ((1 - r) * across * variances)
        on = 1 / ((1 - r) * variances) + off
        norm = np.sqrt((1 - r) ** (rank - 1) * across * (on * variances) ** rank)
        changes = np.diff(np.column_stack([members, rank]), axis=0, append=-1).any(axis=1)
        loadings, additions, count = [], [], 0
        for last in np.flatnonzero(changes):
            inside = tuple(np.flatnonzero(members[last]).tolist())
            gather, scatter = _additions(inside, int(rank[last]), types, wanted)
            additions += [gather, scatter]
            count += len(gather) + len(scatter)
            loadings.append((rank[last], count - len(scatter), last + 1, count))
        numbers, rows = np.column_stack([weights / norm, on, off]), columns + _rows(types).end
        return cls(np.array(loadings), np.concatenate(additions), numbers, rows, wanted)

    def sums(self, b: np.ndarray, s: np.ndarray) -> Sums:
        rows, values = _rows(b.shape[1]), self.values(b, s)
        columns = values[:, rows.end - rows.first :]
        places = (rows.mean, rows.positive, rows.negative, rows.square)
        return Sums(values[:, 1], columns, *(values[:, place - rows.first] for place in places))

    def values(self, b: np.ndarray, s: np.ndarray) -> np.ndarray:
        """The last rows of each pair's state."""
        rows = _rows(b.shape[1])
        state = aligned_zeros(self.rows.max() + 1, WIDTH)
        out = np.empty((len(b), len(state) - rows.first))
        data = np.ascontiguousarray(b), np.ascontiguousarray(s)
        _evaluate(*data, *self, (0,) * b.shape[1], rows.given[0, 0], state, out)
        return out


def chi_squares(b: np.ndarray, s: np.ndarray) -> np.ndarray:
    """b' S^-1 b."""
    return _null_plan(b.shape[1]).values(b, s)[:, 0]


@functools.cache
def _null_plan(types: int) -> Plan:
    one, members = np.ones(1), np.zeros((1, types), bool)
    return Plan.of(Components(one, members, one, one, np.zeros(1, int)), LIKELIHOODS)


# WIDTH pairs' state is a (rows, WIDTH) array. Each coordinate has these rows, then its row of
# G'PG and of the mean products. The types' rows come after, and last the columns.
PULL, MEAN, POSITIVE, NEGATIVE = range(4)


def _vector(i: int, which: int) -> int:
    return i * (i + 5) + which


def _projected(i: int, j: int) -> int:
    return _vector(max(i, j), 4 + min(i, j))


def _product(i: int, j: int) -> int:
    return _projected(i, j) + max(i, j) + 1


class _Rows(NamedTuple):
    """Where the types' values are. A symmetric matrix keeps its lower triangle."""

    zero: int
    given: np.ndarray
    """[[S, b], [b', 0]], which becomes [[P, Pb], [b'P, b'Pb]]."""
    first: int
    """Of the results: that b'Pb, and then the likelihood."""
    mean: np.ndarray
    positive: np.ndarray
    negative: np.ndarray
    square: np.ndarray
    end: int


@functools.cache
def _rows(types: int) -> _Rows:
    j, i = np.sort(np.indices((types + 1, types + 1)), axis=0)
    triangle = i * (i + 1) // 2 + j
    zero = _vector(types, 0)
    given = zero + 1 + triangle
    mean, positive, negative = given.max() + 2 + np.arange(3 * types).reshape(3, types)
    square = negative.max() + 1 + triangle[:-1, :-1]
    return _Rows(zero, given, given.max(), mean, positive, negative, square, square.max() + 1)


@functools.cache
def _additions(
    inside: tuple[int, ...], rank: int, types: int, wanted: int
) -> tuple[np.ndarray, np.ndarray]:
    """A loading's gathers and scatters. With a rank of 1, its types all follow one coordinate."""
    rows, scatter = _rows(types), []
    sums: dict[int, list[int]] = {_vector(i, PULL): [] for i in range(rank)}
    sums |= {_projected(i, j): [] for i in range(rank) for j in range(i + 1)}
    coordinates = [(k, 0 if rank == 1 else i) for i, k in enumerate(inside)]
    for k, i in coordinates:
        sums[_vector(i, PULL)].append(rows.given[types, k])
        for own, which in ((rows.mean, MEAN), (rows.positive, POSITIVE), (rows.negative, NEGATIVE)):
            scatter.append((own[k], _vector(i, which)))
    for (k, i), (m, j) in itertools.product(coordinates, coordinates):
        if j <= i:
            sums[_projected(i, j)].append(rows.given[k, m])
        if m == k or (m < k and wanted == PRODUCTS):
            scatter.append((rows.square[k, m], _product(i, j)))
    scatter = scatter if wanted != LIKELIHOODS else []
    # Storing a row is what costs, so terms go in by fours, and only rows to be read are cleared.
    sums |= {row: [] for _, row in scatter}
    gather = []
    for row, terms in sums.items():
        while len(terms) > 4:
            gather.append((row, *terms[:4]))
            terms = [row, *terms[4:]]
        gather.append((row, *terms, *[rows.zero] * (4 - len(terms))))
    return np.array(gather), np.pad(np.array(scatter, int).reshape(-1, 2), ((0, 0), (0, 3)))


def _invert(state: Rows, types: int) -> None:
    given = _rows(types).given
    m = {(i, j): state[given[i, j]] for i in range(types + 1) for j in range(i + 1)}
    sweep(m, types)
    for (i, j), value in m.items():
        state[given[i, j]] = value if j < i == types else value * -1


def _add_component(
    state: Rows, types: int, row: int, prior: Lanes, on: Lanes, off: Lanes, *, rank: int, full: bool
) -> None:
    rank, first = min(rank, types), _rows(types).first
    m = {(rank, i): state[_vector(i, PULL)] for i in range(rank)} | {(rank, rank): state[first]}
    for j, i in itertools.combinations_with_replacement(range(rank), 2):
        m[i, j] = state[_projected(i, j)] + (on if i == j else off)
    # Each pivot is set against the prior's, so that no unit of effects can overflow the product.
    ratio = functools.reduce(Lanes.__mul__, [inverse * on for inverse in sweep(m, rank)])
    weight = prior * ratio.sqrt() * (m[rank, rank] * -0.5).exp()
    state[row] += weight
    state[first + 1] += weight
    for i in range(rank if full else 0):
        mean = m[rank, i]
        tail = weight * (abs(mean) / (m[i, i] * -1).sqrt()).normal_tail()
        state[_vector(i, MEAN)] += weight * mean
        state[_vector(i, POSITIVE)] += mean.if_above(0, weight - tail, tail)
        state[_vector(i, NEGATIVE)] += mean.if_above(0, tail, weight - tail)
        for j in range(i + 1):
            state[_product(i, j)] += weight * (mean * m[rank, j] - m[i, j])


def _add_row(state: Rows, types: int, to: int, row: int) -> None:
    state[to] += state[row]


def _sum_rows(state: Rows, types: int, to: int, a: int, b: int, c: int, d: int) -> None:
    state[to] = state[a] + state[b] + state[c] + state[d]


def _fill_row(state: Rows, types: int, row: int, value: Lanes) -> None:
    state[row] = value


_inverted, _fill = unrolled(_invert), unrolled(_fill_row)
_add, _sum = unrolled(_add_row), unrolled(_sum_rows)
_WEIGH_1, _ADD_1, _WEIGH_2, _ADD_2, _WEIGH_4, _ADD_4, _WEIGH_ALL, _ADD_ALL = (
    unrolled(functools.partial(_add_component, rank=rank, full=full))
    for rank in (1, 2, 4, sys.maxsize)
    for full in (False, True)
)


@kernel
def _evaluate(
    b: np.ndarray,
    s: np.ndarray,
    loadings: np.ndarray,
    additions: np.ndarray,
    numbers: np.ndarray,
    rows: np.ndarray,
    wanted: int,
    sized: Any,
    given: int,
    state: np.ndarray,
    out: np.ndarray,
) -> None:
    types, first = len(sized), len(state) - out.shape[1]
    for start in range(0, len(b), WIDTH):
        for lane in range(WIDTH):
            pair = min(start + lane, len(b) - 1)
            for i in range(types):
                state[first - types + i, lane] = b[pair, i]
                for j in range(i + 1):
                    state[given + i * (i + 1) // 2 + j, lane] = s[pair, i, j]
        for row in range(first, len(state)):
            _fill(state, sized, row, 0.0)
        _inverted(state, sized)
        done = begun = 0
        for k in range(len(loadings)):
            rank, gathered, ended = loadings[k, 0], loadings[k, 1], loadings[k, 2]
            for own in additions[done:gathered]:
                _sum(state, sized, own[0], own[1], own[2], own[3], own[4])
            for c in range(begun, ended):
                row, prior, on, off = rows[c], numbers[c, 0], numbers[c, 1], numbers[c, 2]
                if wanted == LIKELIHOODS:
                    if rank == 1:
                        _WEIGH_1(state, sized, row, prior, on, off)
                    elif rank == 2:
                        _WEIGH_2(state, sized, row, prior, on, off)
                    elif rank <= 4:
                        _WEIGH_4(state, sized, row, prior, on, off)
                    else:
                        _WEIGH_ALL(state, sized, row, prior, on, off)
                elif rank == 1:
                    _ADD_1(state, sized, row, prior, on, off)
                elif rank == 2:
                    _ADD_2(state, sized, row, prior, on, off)
                elif rank <= 4:
                    _ADD_4(state, sized, row, prior, on, off)
                else:
                    _ADD_ALL(state, sized, row, prior, on, off)
            done, begun = loadings[k, 3], ended
            for own in additions[gathered:done]:
                _add(state, sized, own[0], own[1])
        for lane in range(min(WIDTH, len(b) - start)):
            pair, share = start + lane, 1 / state[first + 1, lane]
            for i in range(out.shape[1]):
                out[pair, i] = state[first + i, lane] * (share if i > 1 else 1)

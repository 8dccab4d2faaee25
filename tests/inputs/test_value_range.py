import json
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import norm, rankdata

from hbiqtl.errors import InputError
from hbiqtl.inputs.matrix import open_matrix
from hbiqtl.inputs.value_range import ValueRange
from hbiqtl.models.scale import beta_values, m_values
from tests.support import shared

RNG = np.random.default_rng(0)
M = RNG.choice([-5, -3, 0.4, 2, 4], (200, 1)) + RNG.normal(0, 0.6, (200, 60))
BETA = beta_values(M)
CORRECTED = BETA + RNG.normal(0, 0.04, M.shape)
RANKED = norm.ppf(rankdata(M, axis=1) / 61)


def scale(values, requested="auto"):
    tallies = ValueRange()
    for block in np.array_split(values.astype(np.float32), min(len(values), 3)):
        tallies.add(block)
        tallies = ValueRange(**json.loads(json.dumps(vars(tallies))))
    return tallies.scale(Path("m.tsv"), requested)


def gappy(values):
    return np.where(np.eye(*values.shape, dtype=bool), np.nan, values)


@pytest.mark.parametrize("requested", ["auto", None])
def test_beta_values_and_m_values(requested):
    assert ((CORRECTED < 0) | (CORRECTED > 1)).mean() > 0.05
    for values in (BETA, gappy(BETA), CORRECTED, np.full((2, 3), np.nan)):
        assert scale(values, requested) == "beta"
    for values in (M, gappy(M), M[:, :3], M / 5 + 0.3, M[M.min(axis=1) > 1][:1]):
        assert scale(values, requested) == "m"


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (RANKED, "mean of 0"),
        (gappy(RANKED)[:6, :45], "mean of 0"),
        (M - M.mean(axis=1, keepdims=True), "mean of 0"),
        (BETA - BETA.mean(axis=1, keepdims=True), "mean of 0"),
        (BETA * 100, "Divide percentages"),
        (BETA * 9000, "intensities"),
        (np.where(RANKED > 2, 3, BETA), r"outside \[0, 1\]"),
        (np.where(RANKED > -0.5, -1, BETA), "-1 looks like a code"),
        (np.where(RANKED > 1.2, -9, BETA), "missing value as NA"),
        (BETA * 1.5, "negative M-values"),
        (M + 10, "negative M-values"),
        (np.hstack([M, BETA[:, :2]]), "2 of the samples seem to have beta values"),
        (np.vstack([M, BETA[:80]]), "of the CpGs seem to have beta values"),
    ],
)
def test_other_values_stop_the_command(values, message):
    with pytest.raises(InputError, match=f"{message}.*--scale as-is"):
        scale(values)
    assert scale(values, "as-is") == "as-is"


def test_the_option_settles_a_doubt_but_not_the_impossible():
    assert (scale(RANKED, "m"), scale(BETA * 1.5, "beta")) == ("m", "beta")
    for values, requested in ((M, "beta"), (BETA * 100, "m")):
        with pytest.raises(InputError, match="values run from"):
            scale(values, requested)


@pytest.mark.parametrize(
    "name",
    [
        "gse79262-tcell-meqtl/beta.tsv.gz",
        "gse42861-whole-blood/toast_beta.tsv.gz",
        "houseman2012-sorted-27k/sorted_beta.tsv.gz",
        "houseman2012-sorted-27k/mixture_beta.tsv.gz",
        "blood-reference-panels/epidish_cent12CT.tsv",
    ],
)
def test_real_arrays_on_either_scale(name):
    beta = np.concatenate([block.values for block in open_matrix(shared(f"data/{name}")).blocks()])
    for rows in (beta, beta[:20]):
        assert (scale(rows), scale(m_values(rows))) == ("beta", "m")

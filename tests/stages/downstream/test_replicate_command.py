import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tests.cohorts import inputs
from tests.support import hbiqtl, refusal

KEY = ["cpg_id", "cell_type", "variant_id"]


def replicate(run, against, *options):
    options = ("--calls=published", *options)
    if isinstance(against, pd.DataFrame):
        against.to_csv(run.parent / "second.tsv", sep="\t", index=False)
        against = run.parent / "second.tsv"
    hbiqtl("replicate", run, "--against", against, "--study=s", "--jobs=1", "--overwrite", *options)
    return [pd.read_parquet(run / f"replication{end}.parquet") for end in ("", "_pairs")]


@pytest.fixture(scope="module")
def second(study, dense, published):
    """Random effects for half of the pairs, other ones in each of two types."""
    pairs = dense[dense.cpg_id.isin(published.cpg_id)][
        ["cpg_id", "variant_id", "chrom", "pos", "ref", "alt"]
    ]
    both = pd.concat([pairs.assign(cell_type=name) for name in study.types[:2]], ignore_index=True)
    both, random = both.sample(frac=0.5, random_state=2), np.random.default_rng(2)
    return both.assign(
        beta=random.normal(size=len(both)).round(6), p=random.random(len(both)).round(6) / 10
    )


def test_direct_matches_and_proxies_follow_the_rules(study, run, published, second):
    swap = second.pos % 3 == 0
    written = second.assign(
        ref=second.ref.mask(swap, second.alt),
        alt=second.alt.mask(swap, second.ref),
        beta=second.beta.mask(swap, -second.beta),
    )
    rates, pairs = replicate(run, written)
    assert len(pairs) == published.cell_type.isin(study.types[:2]).sum()
    assert set(pairs.match) == {"direct", "proxy", "none"}
    listed = second.groupby(["cpg_id", "cell_type"])
    for row in pairs[::5].itertuples():
        theirs = listed.get_group((row.cpg_id, row.cell_type))
        dosages = [study.dosage[name] for name in (row.variant_id, *theirs.variant_id)]
        r = np.corrcoef(dosages)[0, 1:]
        theirs = theirs.assign(r=r, order=-(r**2).round(9), far=(theirs.pos - row.pos).abs())
        best = theirs.sort_values(["order", "far", "pos"]).iloc[0]
        if best.r**2 <= 0.6:
            assert row.match == "none" and np.isnan(row.replication_beta)
            continue
        assert row.match == ("direct" if best.variant_id == row.variant_id else "proxy")
        assert (row.replication_beta, row.replication_p) == (best.beta * np.sign(best.r), best.p)
    assert len(rates) == 8
    for rate in rates.itertuples():
        own = pairs[(pairs.cell_type == rate.cell_type) & (pairs.is_lead | (rate.pairs == "all"))]
        found = own[own.match.isin(["direct"] + ["proxy"] * (rate.matching == "with_proxies"))]
        again = (found.replication_p < 0.05) & (found.beta * found.replication_beta > 0)
        assert (rate.discovered, rate.matched) == (len(own), len(found))
        assert rate.replicated == pytest.approx(again.mean()) and again.eq(found.replicated).all()


def test_layouts_agree(study, run, second):
    _, long = replicate(run, second, "--no-proxies")
    assert "proxy" not in set(long.match)
    first = study.types[0]
    wide = second.replace({"cell_type": {first: "CD 14"}}).pivot(
        index=["cpg_id", "variant_id", "chrom", "ref", "alt"],
        columns="cell_type",
        values=["beta", "p"],
    )
    wide.columns = ["_".join(name).upper() for name in wide.columns]
    wide = wide.reset_index().rename(columns={"cpg_id": "probe", "variant_id": "snp"})
    _, found = replicate(run, wide, "--no-proxies", f"--type-map={first}=CD 14")
    pd.testing.assert_frame_equal(found, long)

    untyped = second[second.cell_type == first].drop(columns="cell_type")
    untyped["err"] = untyped.beta.abs() / stats.norm.isf(untyped.pop("p") / 2)
    rates, found = replicate(run, untyped, "--no-proxies", "--column=se=err")
    assert set(rates.cell_type) == {*study.types, "bulk"}
    found, long = (t[t.cell_type == first].replication_p for t in (found, long))
    np.testing.assert_allclose(found, long)


def test_the_other_strand_is_turned_and_its_a_t_variants_are_not_trusted(run, second):
    ambiguous = (second.ref + second.alt).isin(["AT", "TA", "CG", "GC"])
    assert ambiguous.any()
    turned = {n: second[n].str.translate(str.maketrans("ACGT", "TGCA")) for n in ("ref", "alt")}
    found, expected = (replicate(run, t)[1] for t in (second.assign(**turned), second[~ambiguous]))
    pd.testing.assert_frame_equal(found, expected)


def test_another_run_gives_every_pair_and_not_only_those_it_kept(study, run, published, tmp_path):
    samples = pd.read_csv(study.folder / "proportions.tsv", sep="\t").iloc[::2, 0]
    samples.to_csv(tmp_path / "half.txt", index=False, header=False)
    other, options = (
        tmp_path / "other",
        ["--samples", tmp_path / "half.txt", "--maf=0.15", "--jobs=1"],
    )
    hbiqtl("fit", *inputs(study.folder), *options, "--window=100000", "--out", other)
    cpgs = ["--cpg", ",".join(published.cpg_id.unique())]
    hbiqtl("export", other, "--format=dense", *cpgs, "--out", tmp_path / "dense.gz", "--jobs=1")
    table = pd.read_csv(tmp_path / "dense.gz", sep="\t")
    table = table.drop(columns="p_bulk")
    rates, pairs = replicate(run, other)
    both = pairs[pairs.cpg_id.isin(table.cpg_id)].reset_index(drop=True)
    expected = replicate(run, table)[1]
    pd.testing.assert_frame_equal(
        both, expected[expected.cpg_id.isin(table.cpg_id)].reset_index(drop=True)
    )
    assert set(pairs.match) == {"direct", "proxy", "none"} and (pairs.replication_p > 0.05).any()
    assert (rates.same_sign > 0.9).all()


def test_mistakes_are_named(study, run, second):
    def message(table, *options):
        table.to_csv(run.parent / "bad.csv", index=False)
        return refusal("replicate", run, "--against", run.parent / "bad.csv", "--jobs=1", *options)

    assert "--type-map" in message(second.assign(cell_type="liver"))
    assert "has no cell type 'T'" in message(second, f"--type-map={study.types[0]}=T")
    assert "--match id" in message(second.assign(pos=second.pos + 77))
    assert "none of the" in message(second.assign(cpg_id="x"))
    assert "not a p-value" in message(second.assign(p=7))
    assert "cell_type=COLUMN" in message(second.rename(columns={"cell_type": "tissue"}))
    assert "this run itself" in refusal("replicate", run, "--against", run)
    assert not (run / "replication.parquet").exists()

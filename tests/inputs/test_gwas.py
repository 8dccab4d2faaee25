import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from hbiqtl.errors import InputError
from hbiqtl.genome.places import RunVariants
from hbiqtl.inputs.gwas import Trait, align, check_start
from tests.support import shared


def variants(frame):
    return RunVariants(pa.Table.from_pandas(frame[["variant_id", "chrom", "pos", "ref", "alt"]]))


@pytest.fixture(scope="module")
def truth():
    """Two alleles at some positions. e and o are a GWAS's effect and other allele, b its effect."""
    random, n = np.random.default_rng(0), 3000
    frame = pd.DataFrame(
        {"chrom": np.repeat(["chr2", "chrX"], n // 2), "pos": np.arange(n) * 2 // 3 * 500 + 9}
    )
    frame["ref"], frame["alt"] = "A", np.resize(["C", "G", "AT"], n)
    frame["variant_id"] = [f"rs{i}" for i in range(n)]
    frame["beta"], frame["se"] = random.normal(0, 0.1, n), random.uniform(0.05, 0.1, n)
    swap = random.random(n) < 0.5
    frame["e"], frame["o"] = frame.alt.mask(swap, frame.ref), frame.ref.mask(swap, frame.alt)
    frame["b"], frame["c"] = (
        frame.beta.mask(swap, -frame.beta),
        frame.chrom.map({"chr2": 2, "chrX": 23}),
    )
    return frame.assign(
        odds=np.exp(frame.b), p=2 * stats.norm.sf(abs(frame.b / frame.se)), add="ADD", na=np.nan
    )


def written(frame, path, layout, separator="\t", **options):
    names = dict(item.split("=") for item in layout.split())
    table = pd.DataFrame({name: frame[column] for name, column in names.items()})
    table.sample(frac=1, random_state=0).to_csv(path, sep=separator, index=False, na_rep="NA")
    return Trait("t", (path,), **options).settled()


SSF = "chromosome=c base_pair_location=pos effect_allele=e other_allele=o"
PLINK = "#CHROM=c POS=pos ID=variant_id REF=ref ALT=alt A1=e TEST=add"
LAYOUTS = {
    "GWAS-SSF": f"{SSF} beta=b standard_error=se p_value=p variant_id=c rsid=variant_id",
    "odds and p": f"{SSF} beta=na odds_ratio=odds se=na p_value=p rsid=variant_id",
    "PLINK 2": f"{PLINK} BETA=b SE=se",
    "PLINK 2, odds": f"{PLINK} OMITTED=o OR=odds LOG(OR)_SE=se",
    "REGENIE": "CHROM=c GENPOS=pos ID=variant_id ALLELE0=o ALLELE1=e TEST=add BETA=b SE=se",
    "BOLT-LMM": "SNP=variant_id CHR=c BP=pos GENPOS=se ALLELE1=e ALLELE0=o BETA=b SE=se",
    "SAIGE": "CHR=c POS=pos MarkerID=variant_id Allele1=o Allele2=e AF_Allele2=p BETA=b SE=se",
    "Barbeira": "variant_id=variant_id chromosome=chrom position=pos effect_allele=e "
    "non_effect_allele=o effect_size=b standard_error=se",
    "ref and alt": "#chrom=c pos=pos ref=ref alt=alt rsids=variant_id beta=beta sebeta=se",
}


@pytest.mark.parametrize("match", ["position", "id"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_effects_per_alt_allele(truth, tmp_path, layout, match):
    separator = " " if layout == "REGENIE" else "\t"
    trait = written(truth, tmp_path / "gwas.gz", LAYOUTS[layout], separator, match=match)
    found = align(trait, variants(truth))
    assert_allclose([found.beta, found.se], [truth.beta, truth.se], rtol=1e-9)
    assert trait.prior_sd == (0.2 if "odds" in layout else 0.15)
    assert Trait.from_json(trait.to_json() | {"more": 1}) == trait


def test_every_row_is_used_or_counted(truth, tmp_path):
    rows = truth[:300].copy()
    rows.loc[0:1, "se"], rows.loc[2, "b"] = 0, np.nan
    rows.loc[3:6, "e"] = "CCC"
    rows.loc[7:11, "pos"] += 1
    rows.loc[12, "pos"] = np.nan
    rows.loc[20:, ["e", "o"]] = rows.loc[20:, ["e", "o"]].map(str.lower)
    covariates, same, other = rows[50:60].assign(add="PC1"), rows[60:62], rows[70:71].assign(b=9)
    trait = written(pd.concat([rows, covariates, same, other]), tmp_path / "g", LAYOUTS["REGENIE"])
    found = align(trait, variants(truth))
    counts = {
        "other_test": 10,
        "no_estimate": 3,
        "other_alleles": 4,
        "not_tested": 6,
        "repeated": 4,
        "used": 286,
    }
    assert {name: found.counts[name] for name in counts} == counts
    assert sum(counts.values()) == found.counts["rows"]
    assert np.flatnonzero(np.isnan(found.beta[:300])).tolist() == [*range(13), 70]


def test_errors_come_from_p_only_where_they_are_missing(truth, tmp_path):
    late = truth.sample(frac=1, random_state=0).index[500:]
    rows = truth.assign(given=truth.se[late], p=truth.p.mask(truth.index.isin(late), 0))
    trait = written(rows, tmp_path / "g", f"{SSF} beta=b se=given p=p")
    assert_allclose(align(trait, variants(truth)).se, truth.se)
    with pytest.raises(InputError, match="0 is a p-value that gives no standard error"):
        align(written(rows, tmp_path / "g", f"{SSF} beta=b p=p"), variants(truth))


def test_indels_coded_as_letters(truth, tmp_path):
    letters = {
        name: truth[name].mask(truth.alt == "AT", truth[name].map({"AT": "I", "A": "D"}))
        for name in "eo"
    }
    trait = written(truth.assign(**letters), tmp_path / "g", LAYOUTS["REGENIE"])
    assert_allclose(align(trait, variants(truth)).beta, truth.beta)


@pytest.mark.parametrize("every", [1, 2, 500])
def test_snps_on_the_other_strand(truth, tmp_path, every):
    turn = (truth.alt == "C") & (truth.index % every == 0)
    other = {"A": "t", "C": "G"}
    rows = truth.assign(**{name: truth[name].mask(turn, truth[name].map(other)) for name in "eo"})
    found = align(written(rows, tmp_path / "g", LAYOUTS["REGENIE"]), variants(truth))
    assert_allclose(found.beta, truth.beta)
    assert (found.counts["other_strand"], found.counts["other_alleles"]) == (turn.sum(), 0)
    assert found.doubtful_strand == (every < 500)


def test_overlap_is_judged_where_both_have_variants(truth, tmp_path):
    locus = truth[100:130]
    rare = pd.concat([locus.assign(pos=locus.pos + shift) for shift in range(100)])
    assert (
        align(written(rare, tmp_path / "g", LAYOUTS["REGENIE"]), variants(truth)).counts["used"]
        == 30
    )
    moved = truth.assign(pos=truth.pos + (truth.index >= 5))
    for read in (align, check_start):
        with pytest.raises(InputError, match=r"only 5 of 3,000 .* genome build.*--match id"):
            read(written(moved, tmp_path / "g", LAYOUTS["REGENIE"]), variants(truth))


@pytest.mark.parametrize(
    ("layout", "words"),
    [
        (f"{SSF} beta=b", "no column for se.*--gwas-column se=COLUMN"),
        (f"{SSF} OR=b se=se", "is not an odds ratio"),
        (f"{SSF} beta=b se=na", "none of its 3,000 rows"),
        (f"{SSF} beta=b se=se TEST=e", "no row whose TEST is ADD"),
        ("SNP=variant_id A1=e A2=o beta=b se=se", "--match id"),
        ("chr=c pos=se A1=e A2=o beta=b se=p", "is not a position"),
        ("chr=c pos=pos A1=c A2=add beta=b se=se", "with other alleles"),
    ],
)
def test_bad_files_are_named(truth, tmp_path, layout, words):
    with pytest.raises(InputError, match=f"bad.tsv.*{words}"):
        align(written(truth, tmp_path / "bad.tsv", layout), variants(truth))


@pytest.mark.parametrize(
    ("name", "columns"),
    [
        ("bolt_lmm_chr22.tsv.gz", "CHR BP ALLELE0 ALLELE1 BETA SE"),
        ("plink2.UBE2L3.glm.linear.gz", "#CHROM POS REF ALT BETA SE"),
        ("plink2.UBE2L3_high.glm.logistic.hybrid.gz", "#CHROM POS REF ALT OR LOG(OR)_SE"),
        ("regenie_firth_Y1.regenie", "CHROM GENPOS ALLELE0 ALLELE1 BETA SE"),
        ("sle_bentham2015_UBE2L3.tsv.gz", "chrom pos other_allele effect_allele beta se"),
    ],
)
def test_real_files_are_read_as_they_are(name, columns):
    path = shared(f"data/gwas/{name}")
    file = pd.read_csv(path, sep=r"\s+")
    own = file[columns.split()].set_axis(["chrom", "pos", "ref", "alt", "beta", "se"], axis=1)
    own = own.astype(dict.fromkeys(["chrom", "ref", "alt"], str)).assign(variant_id="x")
    if "OR" in columns.split():
        own["beta"] = np.log(own.beta)
    if "A1" in file:
        own["beta"] *= np.where(file.A1 == file.ALT, 1, -1)
    own = own[own.se > 0].sort_values("pos", kind="stable")
    found = align(Trait("t", (path,)).settled(), variants(own))
    assert found.counts["rows"] == len(file)
    assert_allclose([found.beta, found.se], [own.beta, own.se], rtol=1e-12)

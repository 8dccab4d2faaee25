import gzip

import numpy as np
import pandas as pd
import pyarrow as pa
import pysam
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from hbiqtl.errors import InputError
from hbiqtl.genome.places import RunVariants
from hbiqtl.inputs import summary_statistics, variant_ids
from hbiqtl.inputs.gwas import Trait, align, check_start
from hbiqtl.inputs.prior_table import PriorTable
from hbiqtl.inputs.replication import ReplicationTable
from tests.inputs.manual import manual_table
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
    frame["odds"], frame["p"] = np.exp(frame.b), 2 * stats.norm.sf(abs(frame.b / frame.se))
    for name, z in zip(("low", "high"), stats.norm.interval(0.95), strict=True):
        frame[name], frame[f"odds_{name}"] = frame.b + z * frame.se, np.exp(frame.b + z * frame.se)
    return frame.assign(add="ADD", model="ADD-WGR-FIRTH", n=500, na=np.nan, lp=-np.log10(frame.p))


def written(frame, path, layout, separator="\t", **options):
    names = dict(item.split("=") for item in layout.split())
    table = pd.DataFrame({name: frame[column] for name, column in names.items()})
    table.sample(frac=1, random_state=0).to_csv(path, sep=separator, index=False, na_rep="#NA")
    return Trait("t", (path,), **options).settled()


SSF = "chromosome=c base_pair_location=pos effect_allele=e other_allele=o"
PLINK = "#CHROM=c POS=pos ID=variant_id REF=ref ALT=alt A1=e TEST=add"
HTP = "Name=variant_id Chr=c Pos=pos Ref=o Alt=e Model=model Pval=p"
LAYOUTS = {
    "GWAS-SSF": f"{SSF} beta=b standard_error=se p_value=p variant_id=c rsid=variant_id",
    "odds and p": f"{SSF} beta=na odds_ratio=odds se=na p_value=p rsid=variant_id",
    "no ratios": f"{SSF} beta=b odds_ratio=na standard_error=se rsid=variant_id",
    "log p": f"{SSF} beta=b standard_error=na p_value=na neg_log_10_p_value=lp rsid=variant_id",
    "htp": f"{HTP} Effect=b LCI_Effect=low UCI_Effect=high Num_Controls=na",
    "htp, odds": f"{HTP} Effect=odds LCI_Effect=odds_low UCI_Effect=odds_high Num_Controls=n",
    "METAL": "MarkerName=variant_id Chr=c Pos=pos Allele1=e Allele2=o Effect=b StdErr=se",
    "fastGWA": "CHR=c SNP=variant_id POS=pos A1=e A2=o AF1=p BETA=b SE=se",
    "PLINK 1": "CHR=c SNP=variant_id BP=pos A1=e A2=o NMISS=n TEST=add BETA=b P=p",
    "GoDMC": "chr=c pos=pos snp=variant_id allele1=e allele2=o beta_a1=b se=se",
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


def spelled(frame, spelling, first="ref", second="alt"):
    form = spelling.translate({ord("A"): "{2}", ord("G"): "{3}"}).replace("123", "{1}")
    form = form.replace("1", "{0}", 1)
    rows = frame[["chrom", "pos", first, second]].itertuples(index=False)
    return [form.format(chrom[3:], *rest) for chrom, *rest in rows]


def replicated(frame, path, layout, tested):
    names = dict(item.split("=") for item in layout.split())
    table = pd.DataFrame({name: frame[column] for name, column in names.items()})
    table.assign(cpg="cg1").to_csv(path, index=False)
    found = ReplicationTable(path, {}, None, ["T"]).estimates(pa.array(["cg1"]), variants(tested))
    return np.sort(np.concatenate(list(found)), order="variant")


@pytest.mark.parametrize("spelling", variant_ids.SPELLINGS)
def test_positions_and_alleles_that_are_only_in_ids(truth, tmp_path, spelling):
    rows, path = truth.assign(name=spelled(truth, spelling)), tmp_path / "g"
    layouts = ["SNP=name Allele1=e Allele2=o", "rsid=variant_id variant_id=name EA=e NEA=o"]
    layouts = [f"{layout} beta=b se=se" for layout in layouts]
    if "A" in spelling:
        layouts += ["ID=name A1=e beta=b se=se", "variant=name beta=beta se=se"]
    for layout in layouts:
        assert_allclose(align(written(rows, path, layout), variants(truth)).beta, truth.beta)
        assert_allclose(replicated(rows, path, layout, truth)["beta"], truth.beta)
    pairs = pd.DataFrame({"probe": "cg1", "snp": rows.name, "beta_T": rows.beta, "p_T": rows.p})
    alleles = {} if "A" in spelling else {"REF": rows.ref, "ALT": rows.alt}
    if not alleles:
        pairs.to_csv(path, index=False)
        with pytest.raises(InputError, match="alphabetical"):
            list(PriorTable(path).blocks(1))
        pairs["snp"] = spelled(truth := truth.assign(ref=truth.o, alt=truth.e), spelling)
    pairs.assign(**alleles).to_csv(path, index=False)
    (block,) = PriorTable(path).blocks(1)
    for name in ("pos", "ref", "alt"):
        assert block.labels[name].to_pylist() == truth[name].tolist()


def test_ids_with_and_without_positions_in_one_file(truth, tmp_path):
    rows = truth.assign(name=truth.variant_id.mask(truth.index % 2 == 0, spelled(truth, "1:123")))
    trait = written(rows, tmp_path / "g", "SNP=name A1=e A2=o b=b se=se")
    assert_allclose(align(trait, variants(truth)).beta, truth.beta)


def test_ids_that_do_not_begin_with_ref_leave_the_signs_in_doubt(truth, tmp_path):
    rows = truth.assign(name=spelled(truth, "1:123:A:G", "o", "e"))
    arguments = rows, tmp_path / "g", "ID=name beta=b se=se"
    with pytest.raises(InputError, match="--gwas-column effect_allele=ID"):
        align(written(*arguments), variants(truth))
    trait = written(*arguments, columns={"effect_allele": "ID"})
    assert_allclose(align(trait, variants(truth)).beta, truth.beta)


def test_a1_that_is_always_ref_leaves_the_signs_in_doubt(truth, tmp_path):
    layout, path = "CHR=c BP=pos A1=ref A2=alt BETA=beta SE=se", tmp_path / "g"
    for read in (align, check_start):
        with pytest.raises(InputError, match="effect_allele=A2 or effect_allele=A1"):
            read(written(truth, path, layout), variants(truth))
    with pytest.raises(InputError, match="--column effect_allele=A2"):
        replicated(truth, path, layout, truth)
    for name, sign in (("A2", 1), ("A1", -1)):
        trait = written(truth, path, layout, columns={"effect_allele": name})
        assert_allclose(align(trait, variants(truth)).beta, sign * truth.beta)
    trait = written(truth, path, f"{layout} AF1=p")
    assert_allclose(align(trait, variants(truth)).beta, -truth.beta)


@pytest.mark.parametrize(
    "layout",
    [
        "snp=name beta_a1=b se=se pval=p allele1=e allele2=o freq_a1=p beta_are_a1=se",
        "snp=variant_id REF=ref ALT=alt beta_T=beta p_T=p",
        "chrom=c pos=pos ref=ref alt=alt ls_beta_T=beta ls_se_T=se",
        "snp=name A1=e A2=o cell_type=type beta=b se=se",
    ],
)
def test_every_layout_of_a_second_study(truth, tmp_path, layout):
    rows = truth.assign(name=spelled(truth, "chr1:123:SNP"), type="t")
    found = replicated(rows, tmp_path / "g", layout, truth)
    assert_allclose([found["beta"], found["p"]], [truth.beta, truth.p])


def test_p_values_that_no_double_holds(truth, tmp_path):
    rows = truth.assign(p=truth.p.astype(str))
    rows.loc[[5, 2000], "p"] = "2.5e-400", "1E-323"
    found = align(written(rows, tmp_path / "g", f"{SSF} beta=b p=p"), variants(truth))
    log_p = np.log(2) + stats.norm.logsf(abs(found.beta / found.se))
    assert_allclose(log_p[[5, 2000]] / np.log(10), [np.log10(2.5) - 400, -323])
    assert_allclose(found.se[6:2000], truth.se[6:2000])


def vcf_text(truth):
    """Two studies, of which the second has no errors. Alleles at one position share a record."""
    lines = ["##fileformat=VCFv4.2", "##SAMPLE=<ID=two,TotalCases=9,StudyType=CaseControl>"]
    lines += [f'##FORMAT=<ID={k},Number=A,Type=Float,Description="">' for k in ("ES", "SE", "LP")]
    lines.append("#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\tone\ttwo")
    for (chrom, pos), rows in truth.groupby(["chrom", "pos"]):
        alt, es, se, lp = (",".join(map(str, rows[name])) for name in ("alt", "beta", "se", "lp"))
        site = f"{chrom}\t{pos}\t.\tA\t{alt}\t.\t{'PASS' if rows.index[0] else 'bad'}"
        lines.append(f"{site}\t.\tES:SE:LP\t{es}:{se}:{lp}\t{es}:.:{lp}")
    return "\n".join(lines) + "\n"


def test_gwas_vcf(truth, tmp_path):
    truth, plain, zipped, blocked = truth[:60], *(tmp_path / name for name in "abc")
    plain.write_text(vcf_text(truth))
    zipped.write_bytes(gzip.compress(plain.read_bytes()))
    pysam.tabix_compress(str(plain), str(blocked))
    for path, study in ((plain, "one"), (zipped, "two"), (blocked, "one")):
        trait = Trait("t", (path,), {"beta": study}).settled()
        found = align(trait, variants(truth))
        assert_allclose([found.beta[2:], found.se[2:]], [truth.beta[2:], truth.se[2:]], rtol=1e-6)
        assert (found.counts["failed_filter"], found.counts["used"]) == (2, 58)
        assert trait.binary == (study == "two")
    with pytest.raises(InputError, match=r"'one', 'two'.*beta=STUDY"):
        Trait("t", (plain,)).settled()
    for path, cut in ((blocked, 28), (zipped, 300)):
        path.write_bytes(path.read_bytes()[:-cut])
        with pytest.raises(InputError, match="cut short"):
            align(Trait("t", (path,), {"beta": "one"}), variants(truth))
    plain.write_text(vcf_text(truth).replace("ES", "DS"))
    with pytest.raises(InputError, match="is not GWAS-VCF"):
        Trait("t", (plain,)).settled()


def test_the_manual_lists_the_names_and_layouts():
    names = {role: cell.replace(",", "") for role, cell in manual_table("coloc.md", "| Role |")}
    assert names == summary_statistics.NAMES
    rows = manual_table("coloc.md", "| Program |")
    assert {name: (marks, roles) for name, marks, roles in rows} == summary_statistics.LAYOUTS
    rows = manual_table("coloc.md", "| An ID with |")
    assert tuple(one for _, cell in rows for one in cell.split(", ")) == variant_ids.SPELLINGS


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


def test_the_pseudoautosomal_regions_are_x(truth, tmp_path):
    rows = truth.assign(
        c=truth.chrom.mask(truth.chrom == "chrX", np.resize(["PAR1", "PAR2"], 3000))
    )
    found = align(written(rows, tmp_path / "g", LAYOUTS["PLINK 2"]), variants(truth))
    assert_allclose(found.beta, truth.beta)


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
        (f"{SSF} Effect=odds se=se", "as odds ratios do.*odds_ratio=Effect or beta=Effect"),
        ("chr=c pos=pos A1=e beta=b se=se", "no column for other_allele"),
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

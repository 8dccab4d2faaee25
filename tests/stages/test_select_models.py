import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from tests.support import hbiqtl, refusal, shared

CONFIGS = Path(__file__).parents[2] / "configs"
SHEET = pd.read_csv(CONFIGS / "sorted_samples.tsv", sep="\t")
PLANTED = {"B": ["B"], "CD4T": ["CD4T"], "CD8T": ["CD8T"], "NK": ["NK"], "Mono": ["Mono"]}
PLANTED |= {"Neu": ["Neu"], "PanT": ["CD4T", "CD8T"]}
IDS = [f"cg{i:08d}" for i in range(300)]


def sorted_cells(seed=0):
    """Twenty markers a panel, of which the first five gain methylation, and then null CpGs.

    B's first two markers differ by sex, and its third does so in the reference types only.
    """
    values = np.random.default_rng(seed).normal(0.55, 0.01, (len(IDS), len(SHEET)))
    for panel, types in enumerate(PLANTED.values()):
        shifts = np.where(np.arange(20) < 5, 0.35, -0.45)
        values[20 * panel : 20 * panel + 20] += np.outer(shifts, SHEET.cell_type.isin(types))
    male, b_cell = SHEET.sex == "M", SHEET.cell_type == "B"
    values[:2, male & b_cell] -= 0.18
    values[2, male & ~b_cell] -= 0.18
    return pd.DataFrame(values, pd.Index(IDS, name="cpg"), SHEET["sample"].tolist())


def saved(path, frame):
    frame.to_csv(path, sep="\t", index=frame.index.name is not None, na_rep="NA")
    return path


def arguments(folder, *extra, values=None, sheet=SHEET):
    matrices = (
        values if isinstance(values, list) else [sorted_cells() if values is None else values]
    )
    files = [("--methylation", saved(folder / f"beta{i}.tsv", m)) for i, m in enumerate(matrices)]
    given = ["--samples", saved(folder / "sheet.tsv", sheet), "--out", folder / "out"]
    lineage = [] if "--lineage" in extra else ["--lineage", CONFIGS / "blood.nwk"]
    return ["select-models", *sum(files, ()), *given, *lineage, *extra]


def table(folder, name):
    return pd.read_parquet(folder / "out" / f"{name}.parquet")


def reference(folder):
    return pd.read_csv(folder / "out" / "reference.tsv", sep="\t", index_col=0)


def notes(folder):
    return json.loads((folder / "out" / "stages" / "select-models.json").read_text())["notes"]


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    """A run with a manifest, and with validation in males who lack NK and CD8T cells."""
    folder = tmp_path_factory.mktemp("full")
    manifest = pd.DataFrame({"probe": IDS, "chr": "chr1", "pos": 1000 * np.arange(1, 301)})
    manifest.loc[[0, 4], "chr"] = "chrX"
    manifest["gene"] = ["CD19;CD19;NEXT"] * 4 + [""] * 295 + ["CD19"]
    manifest["gene_region"] = ["Body;Body;TSS200"] * 4 + [""] * 295 + ["Body"]
    manifest["island_relation"] = ["Island"] * 10 + [""] * 290
    sheet = SHEET[(SHEET.sex == "M") & ~SHEET.cell_type.isin(["NK", "CD8T"])]
    extra = ["--manifest", saved(folder / "manifest.tsv", manifest[::-1])]
    extra += ["--validation", saved(folder / "again.tsv", sorted_cells(1)[sheet["sample"]][::-1])]
    extra += ["--validation-samples", saved(folder / "again_sheet.tsv", sheet)]
    hbiqtl(*arguments(folder, *extra))
    return folder


def test_planted_markers_and_their_effects_are_found(full):
    markers, cpgs = table(full, "markers"), table(full, "cpgs")
    common = markers[markers.common & (markers.group == "F")]
    expected = dict(zip(IDS, np.repeat(list(PLANTED), 20), strict=False))
    found = dict(zip(common.cpg_id, common.model, strict=True))
    assert found.items() <= expected.items()
    assert len(found) >= 135
    assert markers.q_value.max() <= 0.05
    assert len(cpgs) == 600
    assert_allclose(cpgs.filter(like="prob_").sum(axis=1), 1)
    effect = table(full, "effects").query("group == 'F' and cpg_id == @IDS[130]")
    assert effect.cell_type.tolist() == ["CD4T", "CD8T"]
    assert effect.direction.tolist() == ["hypo", "hypo"]
    columns = ["delta", "validation_delta", "mean", "reference_mean", "prob_40_50"]
    assert_allclose(effect[columns].iloc[0], [-0.45, -0.45, 0.1, 0.55, 1], atol=0.02)
    means = table(full, "means").set_index(["group", "cpg_id"])
    assert means.mean_B["M", IDS[0]] == pytest.approx(
        sorted_cells().filter(regex="M._B").iloc[0].mean()
    )


def test_sex_effects_are_counted_in_all_and_on_autosomes(full):
    flagged = table(full, "sex_effects").query("flagged")
    assert flagged.cpg_id.tolist() == IDS[:2]
    assert flagged.autosomal.tolist() == [False, True]
    assert_allclose(flagged.difference, -0.18, atol=0.02)
    panel = table(full, "panels").set_index(["group", "model"]).loc["common", "B"]
    counts = ["markers", "sex_effects", "autosomal_markers", "autosomal_sex_effects"]
    assert panel[counts].tolist() == [20, 2, 18, 1]
    assert panel.share_hypomethylated == 0.75


def test_the_reference_holds_no_cpg_that_differs_by_sex(full):
    panel = reference(full)
    assert [cpg in panel.index for cpg in IDS[:6]] == [False, False, False, True, False, True]
    assert set(panel.index) <= set(table(full, "markers").query("common").cpg_id)
    assert panel.B[IDS[5]] == pytest.approx(
        sorted_cells().filter(like="_B").iloc[5].mean(), abs=1e-6
    )


def test_features_and_genes(full):
    features = table(full, "features").query("group == 'F' and model == 'B'").set_index("feature")
    assert features.markers.to_dict() == {"Body": 4, "TSS200": 4, "Island": 10, "OpenSea": 10}
    assert_allclose(features.loc["Body", ["share", "share_tested"]].tolist(), [4 / 20, 5 / 300])
    genes = table(full, "genes").query("group == 'common'")
    assert genes.to_numpy()[:, 1:].tolist() == [["B", "CD19", 4, 5], ["B", "NEXT", 4, 4]]


def test_validation_gives_na_for_absent_types(full):
    found = table(full, "validation").set_index(["group", "model", "cell_type"])
    assert found.validation_group.groupby("group").first().to_dict() == {"F": "all", "M": "M"}
    absent = found.loc[[("M", "NK", "NK"), ("M", "NK", "all"), ("M", "PanT", "CD8T")]]
    assert absent.filter(like="share").isna().all(axis=None)
    assert found.share_same_direction["M", "PanT", "all"] == 1
    assert found.share_in_predictive["M", "PanT", "CD4T"] >= 0.8


def test_order_spelling_separate_files_and_m_values_change_nothing(full, tmp_path):
    values, sheet = sorted_cells(), SHEET[::-1].copy()
    sheet.loc[[0, 20], "sex"] = ["female", "m"]
    sheet.loc[99] = ["blood", "WholeBlood", "F1", ""]
    males = values.filter(regex="^M").iloc[::-1, ::-1].assign(blood=0.5)
    # Three in four of these M-values are near zero, so the split file needs some that are not.
    far = pd.DataFrame(0.01, pd.Index([f"x{i}" for i in range(300)], name="cpg"), males.columns)
    males = pd.concat([males, far])
    matrices = [values.filter(regex="^F"), np.log2(males / (1 - males))]
    hbiqtl(*arguments(tmp_path, "--drop-types", "WholeBlood", values=matrices, sheet=sheet))
    assert notes(tmp_path)["scales"] == ["beta", "m"]
    # The record names the sample that was dropped.
    assert (tmp_path / "out/stages/select-models.json").stat().st_mode & 0o077 == 0
    assert notes(tmp_path)["groups"]["F"]["cpgs"] == {"tested": 300, "missing_cell_type": 300}
    assert notes(tmp_path)["groups"]["M"]["cpgs"] == {"tested": 300, "constant": 300}
    key = ["group", "model", "cpg_id", "cell_type"]
    first, second = (table(f, "effects").set_index(key).sort_index() for f in (full, tmp_path))
    assert_frame_equal(first.iloc[:, :-1], second.iloc[:, :-1], atol=1e-9)


def markers(folder):
    return table(folder, "markers")[["group", "model", "cpg_id", "probability", "common"]]


@pytest.mark.parametrize(
    ("chip", "place", "prefix"), [("Sentrix_ID", "Sentrix_Position", ""), ("Slide", "Array", "X")]
)
def test_an_array_sheet_finds_samples_by_chip_and_place(full, tmp_path, chip, place, prefix):
    places = [f"R{i:02d}C01" for i in range(len(SHEET))]
    sheet = SHEET.rename(columns={"sample": "Sample_Name", "donor": "person"})
    # Each sex numbers its donors from 1.
    sheet = sheet.assign(**{chip: 5723646052, place: places}, person=sheet.person.str[1:])
    values = sorted_cells().set_axis([f"{prefix}5723646052_{p}" for p in places], axis=1)
    command = arguments(tmp_path, values=values)
    (tmp_path / "sheet.tsv").write_text(
        "[Header],,\nDate,1-Feb-11,\n,,\n[Data],,\n" + sheet.to_csv(index=False)
    )
    hbiqtl(*command, "--overwrite")
    assert_frame_equal(markers(tmp_path), markers(full))


def test_an_epicv2_matrix_joins_one_from_an_older_array(full, tmp_path):
    values = sorted_cells()
    males = values.filter(regex="^M")
    replicate = (males[:1] * np.nan).rename(index=lambda cpg: f"{cpg}_TC22")
    males = pd.concat([males[::-1].rename(index=lambda cpg: f"{cpg}_TC21"), replicate])
    hbiqtl(*arguments(tmp_path, values=[values.filter(regex="^F"), males]))
    assert_frame_equal(markers(tmp_path), markers(full))
    assert table(tmp_path, "cpgs").cpg_id.unique().tolist() == [*IDS, f"{IDS[0]}_TC22"]


def test_samples_cannot_validate_their_own_markers(tmp_path):
    copy = saved(tmp_path / "copy.tsv", sorted_cells().iloc[:, :12])
    assert "cannot also validate" in refusal(*arguments(tmp_path, "--validation", copy))


def test_without_markers_the_tables_keep_their_columns(full, tmp_path):
    hbiqtl(*arguments(tmp_path, "--group", "none", values=sorted_cells()[200:]))
    assert set(table(tmp_path, "cpgs").group) == {"all"}
    for name in ("markers", "effects", "sex_effects", "means"):
        assert table(tmp_path, name).empty
        assert list(table(tmp_path, name)) == list(table(full, name))
    assert reference(tmp_path).empty


@pytest.mark.parametrize("frequencies", [True, False])
def test_common_variants_on_a_cpg_are_counted_and_can_leave_the_reference(tmp_path, frequencies):
    # CpG i has its C at 1000 (i + 1); the first ten here are CD4T markers.
    sites = [
        (21000, "C", "T", 0.3),
        (22001, "G", "A", 0.01),
        (22998, "AAC", "A", 0.2),
        (24000, "C", "CAA", 0.2),
        (25000, "C", "T", 0.999),
        (25999, "A", "T", 0.3),
        (27002, "A", "T", 0.3),
        (28001, "GAA", "G", 0.3),
        (28999, "A", "ATT", 0.3),
        (250000, "C", "T", 0.3),
    ]
    lines = ["##fileformat=VCFv4.2", '##INFO=<ID=AF,Number=A,Type=Float,Description="">']
    lines.append("#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO")
    for pos, ref, alt, af in sites:
        lines.append(f"1\t{pos}\t.\t{ref}\t{alt}\t.\t.\t{f'AF={af}' if frequencies else '.'}")
    (vcf := tmp_path / "sites.vcf").write_text("\n".join(lines) + "\n")
    values = sorted_cells().assign(
        chr=["chr1"] * 290 + ["chr2"] * 10, pos=range(1000, 301000, 1000)
    )
    printed = hbiqtl(*arguments(tmp_path, "--variants", vcf, "--drop-variant-cpgs", values=values))
    on_markers = IDS[20 : 24 if frequencies else 25]
    cpgs = table(tmp_path, "cpgs").query("group == 'F'").set_index("cpg_id").variant_at_cpg
    assert cpgs.index[cpgs.eq(True)].tolist() == [*on_markers, IDS[249]]
    assert cpgs.index[cpgs.isna()].tolist() == IDS[290:]
    members = set(table(tmp_path, "markers").query("common and model == 'CD4T'").cpg_id)
    assert members - set(reference(tmp_path).index) == members & set(on_markers) != set()
    panel = table(tmp_path, "panels").set_index(["group", "model"]).loc["common", "CD4T"]
    assert panel.share_with_variant == len(members & set(on_markers)) / len(members)
    assert panel.share_with_variant_others == pytest.approx(1 / 150, rel=0.05)
    assert "and 0.7% of other CpGs" in printed
    elsewhere = arguments(tmp_path, "--variants", vcf, values=values.assign(chr="chr3"))
    assert "no variant on the CpGs' chromosomes" in refusal(*elsewhere, "--overwrite")


def test_fixed_priors_are_used(tmp_path):
    printed = hbiqtl(*arguments(tmp_path, "--method", "paper", "--g", 700, "--b0", 0.5))
    assert "M: 300 of 300 CpGs tested, g = 700, b0 = 0.5" in printed


@pytest.mark.parametrize(
    ("sheet", "extra", "message"),
    [
        (SHEET.replace("Neu", "Eos"), [], "blood.nwk: the lineage has no leaf for 'Eos'"),
        (SHEET.drop([3, 9, 15]), [], "group 'F' has no sample of 'NK'"),
        (SHEET.replace({"sample": {"F1_B": "F2_B"}}), [], "lists sample 'F2_B' twice"),
        (SHEET.assign(sex=["", *SHEET.sex[1:]]), [], "no sex for 'F1_B'"),
        (SHEET.assign(cell_type=["b", *SHEET.cell_type[1:]]), [], "both 'B' and 'b'"),
        (SHEET.assign(sex=["M", *SHEET.sex[1:]]), [], "donor 'F1' has more than one sex"),
        (SHEET.assign(sample="X" + SHEET["sample"]), [], "has no sample to use"),
        (SHEET.drop(columns="cell_type"), [], "needs a column named cell_type"),
        (SHEET[:6], [], "no CpG can be tested in group 'F'"),
        (SHEET[::6], [], "2 to 20 cell types, not 1"),
        (SHEET, ["--group", "batch"], "no column 'batch'"),
        (SHEET, ["--group", "sample"], "the limit is 10 groups"),
        (SHEET, ["--drop-types", "Control"], "no cell type 'Control'"),
        (SHEET, ["--g", 700], "--g belongs to --method paper"),
        (SHEET, ["--b0", 0.5], "--b0 belongs to --method paper"),
        (SHEET, ["--variants", CONFIGS / "blood.nwk"], "needs the CpGs' positions"),
    ],
)
def test_mistakes_are_named_and_leave_no_results(tmp_path, sheet, extra, message):
    assert message in refusal(*arguments(tmp_path, *extra, sheet=sheet))
    assert not list(tmp_path.glob("out/**/[!.]*.*"))


def test_bad_matrices_are_refused(tmp_path):
    values, stray = sorted_cells(), sorted_cells()
    stray.iloc[7, 0] = -9
    for bad, message in [
        (values * 100, "Divide percentages by 100"),
        (stray, "'cg00000007' is -9 for 'F1_B'"),
        (values.rename(index={"cg00000002": "cg00000001"}), "two rows for 'cg00000001'"),
        ([values, values.iloc[:, :1]], "both have sample 'F1_B'"),
        ([values.iloc[:, :18], values.iloc[:, 18:].rename(index=str.upper)], "has no CpG of"),
    ]:
        assert message in refusal(*arguments(tmp_path, values=bad))


def test_a_lineage_edited_in_the_folder_is_not_overwritten(tmp_path):
    hbiqtl(*arguments(tmp_path))
    tree = tmp_path / "out" / "lineage.nwk"
    tree.write_text(text := "(B,(CD4T,CD8T)'T cells',NK,Mono,Neu,Eos);")
    assert "is an input" in refusal(*arguments(tmp_path, "--overwrite", "--lineage", tree))
    assert tree.read_text() == text
    tree = tree.rename(tmp_path / "my.nwk")
    assert "T cells" in hbiqtl(*arguments(tmp_path, "--overwrite", "--lineage", tree))


def test_houseman_arrays_give_the_blood_tree_and_the_mixtures(tmp_path):
    data = shared("data/houseman2012-sorted-27k")
    command = [
        "select-models",
        "--methylation",
        data / "sorted_beta.tsv.gz",
        "--out",
        tmp_path / "out",
    ]
    command += ["--samples", data / "sorted_samples.tsv", "--drop-types", "Control,PanT"]
    hbiqtl(*command, "--method", "paper")
    assert notes(tmp_path)["groups"]["all"]["g"] == pytest.approx(592.617, abs=5e-4)
    assert table(tmp_path, "panels").markers.tolist()[-3:] == [95, 34, 112]
    hbiqtl(*command, "--overwrite")
    sizes = table(tmp_path, "panels").set_index("model").markers
    assert sizes[["Bcell", "Gran+Mono", "CD4T+CD8T+NK", "Bcell+CD4T+CD8T+NK"]].min() > 10
    tree = (tmp_path / "out" / "lineage.nwk").read_text()
    assert tree == "((Bcell,((CD4T,CD8T),NK)),(Gran,Mono));\n"
    files = ["--methylation", data / "mixture_beta.tsv.gz", "--out", tmp_path / "cells.tsv"]
    hbiqtl("proportions", *files, "--reference", tmp_path / "out" / "reference.tsv")
    found = pd.read_csv(tmp_path / "cells.tsv", sep="\t", index_col=0)
    found = found.assign(B=found.Bcell, T=found.CD4T + found.CD8T)
    truth = pd.read_csv(data / "mixture_true_proportions.tsv", sep="\t", index_col=0)
    assert (found[truth.columns] - truth).abs().mean(axis=None) <= 0.03

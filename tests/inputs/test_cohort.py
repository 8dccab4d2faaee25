import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hbiqtl.errors import InputError
from hbiqtl.inputs.cohort import read_cohort
from hbiqtl.inputs.matrix import open_matrix
from hbiqtl.settings.common import SampleFiles
from tests.inputs.saved_forms import FORMS_OF_NAMED_TABLES, joined, saved
from tests.support import program, shared

IDS = ["007", "1e5", "7", "A", "B", "C"]
SHARES = np.array([[4, 3, 1], [2, 2, 4], [1, 6, 1], [3, 3, 2], [5, 1, 2], [1, 1, 6]]) / 8
AGES, SEXES = [30, 41, 52, 63, 7, 25], list("FMFMMF")


def table(names, columns, ids=IDS):
    return [
        ["sample", *names],
        *([i, *map(str, row)] for i, *row in zip(ids, *columns, strict=True)),
    ]


def shares(values=SHARES, names=("CD4T", "Mono", "NK"), ids=IDS):
    return table(names, np.asarray(values).T.tolist(), ids)


def changed(rows, row, column, cell):
    rows[row][column] = cell
    return rows


def transposed(rows):
    return [list(column) for column in zip(*rows, strict=True)]


@pytest.fixture
def cohort(tmp_path):
    def write(name, content):
        return saved(tmp_path / name, joined(content) if isinstance(content, list) else content)

    def read(genotyped=IDS, arrays=IDS, merge=(), drop=(), local=(), kinds=(), **contents):
        contents.setdefault("proportions", shares())
        tables = [contents.pop(name) for name in ("covariates", "more") if name in contents]
        files = SampleFiles(
            covariates=tuple(map(write, ("covariates", "more"), tables)),
            merge_types=dict(merge),
            drop_types=drop,
            **dict(kinds),
            local_covariates=tuple(write(f"local{i}.bed", c) for i, c in enumerate(local)),
            **{name: write(name, content) for name, content in contents.items()},
        )
        return read_cohort(files, genotyped, arrays, Path("g.vcf"), Path("m.tsv"))

    return read


@pytest.mark.parametrize("lie", [list, transposed])
@pytest.mark.parametrize("form", FORMS_OF_NAMED_TABLES)
def test_saved_forms_in_rows_or_columns(cohort, form, lie):
    save = FORMS_OF_NAMED_TABLES[form]
    covariates = table(["age", "sex"], [AGES, SEXES])
    study = cohort(proportions=save(lie(shares())), covariates=save(lie(covariates)))
    assert (study.samples, study.cell_types) == (IDS, ["CD4T", "Mono", "NK"])
    assert_array_equal(study.proportions, SHARES)
    assert study.covariate_names == ["age", "sex=M"]
    assert_array_equal(study.covariates.T, [AGES, [0, 1, 0, 1, 1, 0]])


@pytest.mark.parametrize("seed", range(5))
def test_no_order_matters(cohort, seed):
    rng = np.random.default_rng(seed)

    def shuffled(rows):
        return [rows[0], *rng.permutation(rows[1:]).tolist()]

    study = cohort(
        rng.permutation(IDS).tolist(),
        rng.permutation(IDS).tolist(),
        proportions=shuffled(shares()),
        cell_covariates=shuffled(table(["age", "sex"], [AGES, SEXES])),
    )
    assert study.samples == study.methylation_ids == IDS
    assert_array_equal(study.proportions, SHARES)
    assert study.cell_covariate_names == ["age", "sex=M"]
    assert_array_equal(study.cell_covariates[:, 0], AGES)
    assert study.covariates.shape == (6, 0)


def test_whole_number_ids_are_not_confused_with_row_numbers_or_ages(cohort):
    ids = ["3", "1", "2"]
    rows = [["", "FID", "IID", "age"], *([str(i + 1), "f", ids[i], str(i + 1)] for i in range(3))]
    study = cohort(ids, ids, proportions=shares(SHARES[:3], ids=ids), covariates=rows)
    assert (study.covariate_names, study.covariates.T.tolist()) == (["age"], [[2, 3, 1]])


def test_the_intersection_is_used_and_everyone_else_counted(cohort):
    study = cohort(
        [*IDS, "G"],
        [*IDS, "M"],
        proportions=shares()[:-1],
        covariates=changed(table(["age"], [AGES]), 1, 1, "NA"),
        samples="007\n1e5\n7\nB\nC\nstranger\n",
    )
    assert study.samples == ["1e5", "7", "B"]
    assert study.dropped == {
        "no methylation": ["G"],
        "no genotypes": ["M"],
        "not in --samples": ["A"],
        "no proportions": ["C"],
        "a missing covariate": ["007"],
    }
    counts = [(Path(o["file"]).name, o["samples"], o["used"]) for o in study.overlap]
    sizes = {"g.vcf": 7, "m.tsv": 7, "samples": 6, "proportions": 5, "covariates": 6}
    assert counts == [(name, size, 3) for name, size in sizes.items()]


@pytest.mark.parametrize(
    "listed", ["A\nB\n", "fam A\nfam B\n", "#FID\tIID\nC\tA\nC\tB\n", "A\nB\nA", "f A\nf B\nf 99\n"]
)
def test_sample_lists(cohort, listed):
    assert cohort(samples=listed).samples == ["A", "B"]


def test_ids_with_spaces(cohort):
    ids = ["P", "P 2", "P 3"]
    study = cohort(ids, ids, proportions=shares(SHARES[:3], ids=ids), samples="\n".join(ids))
    assert study.samples == ids


ARRAYS = [f"R0{i}C01" for i in range(6)]
PAIRS = [list(pair) for pair in zip(ARRAYS, IDS, strict=True)]


@pytest.mark.parametrize(
    "pairs",
    [
        PAIRS,
        [["array", "donor"], *PAIRS, ["R09C09", "A"]],
        [["plate", "who", "chip"], *(["p1", donor, array] for array, donor in PAIRS)],
    ],
)
def test_sample_map(cohort, pairs):
    study = cohort(
        arrays=ARRAYS[::-1],
        sample_map=pairs,
        proportions=shares(ids=ARRAYS),
        covariates=table(["age"], [AGES]),
    )
    assert (study.samples, study.methylation_ids) == (IDS, ARRAYS)
    assert_array_equal(study.proportions, SHARES)
    assert_array_equal(study.covariates[:, 0], AGES)


def test_a_map_that_mends_a_swap(cohort):
    swap = "A\tB\nB\tA\n"
    ages = table(["age"], [AGES])
    with pytest.raises(InputError, match="array IDs or donor IDs"):
        cohort(sample_map=swap, covariates=ages)
    study = cohort(sample_map=swap, covariates=changed(ages, 0, 0, "donor_id"))
    assert study.methylation_ids == ["007", "1e5", "7", "B", "A", "C"]
    assert_array_equal(study.proportions, SHARES[[0, 1, 2, 4, 3, 5]])
    assert_array_equal(study.covariates[:, 0], AGES)


@pytest.mark.parametrize(
    ("values", "note"),
    [
        (SHARES * 100, "read as percentages"),
        (SHARES * [[0.9], [1.1], [1], [1], [1], [1]], "sums ran from 0.9 to 1.1"),
    ],
)
def test_proportions_are_rescaled_and_logged(cohort, values, note):
    study = cohort(proportions=shares(values))
    assert_allclose(study.proportions, SHARES)
    assert note in " ".join(study.notes)


def test_rounding_negatives_and_columns_that_are_no_cell_types(cohort):
    values = np.column_stack([SHARES, np.full(6, 0.03)])
    values[0, :3] = 0.5, 0.5, -1e-4
    rows = shares(values, ["CD4T", "Mono", "NK", "RMSE"])
    study = cohort(proportions=[[*row, "checked"] for row in rows])
    assert study.proportions.tolist() == [[0.5, 0.5, 0], *SHARES[1:].tolist()]
    assert "1 slightly negative" in study.notes[1]


def test_merging_and_dropping_types(cohort):
    rows = shares(np.column_stack([SHARES, np.zeros(6)]), ["CD4+", "Mono", "CD8+ T", "Eos"])
    with pytest.raises(InputError, match=r"'Eos' is zero.* in 100%.*--merge-types.*--drop"):
        cohort(proportions=rows)
    study = cohort(proportions=rows, merge={"T": "CD4++CD8+ T", "Mono": "Mono+Eos"})
    assert study.cell_types == ["T", "Mono"]
    assert_allclose(study.proportions[:, 0], 1 - SHARES[:, 1])
    study = cohort(proportions=rows, drop=("Mono,Eos",))
    assert study.cell_types == ["CD4+", "CD8+ T"]
    assert_allclose(study.proportions[:, 0], SHARES[:, 0] / (1 - SHARES[:, 1]))


def test_the_limit_on_types_applies_after_merging(cohort):
    rows = shares(np.full((6, 21), 1 / 21), [f"T{i}" for i in range(21)])
    with pytest.raises(InputError, match="21 cell types; the limit is 20"):
        cohort(proportions=rows)
    assert len(cohort(proportions=rows, merge={"U": "T0+T1"}).cell_types) == 20


PEOPLE = [f"{i}A" if i % 4 else f"P-{i}" for i in range(40)]
MIXTURES = np.random.default_rng(0).dirichlet([6, 3, 2], 40).round(4)


@pytest.fixture
def forty(cohort):
    def read(arrays=PEOPLE, **contents):
        contents.setdefault("proportions", shares(MIXTURES, ids=PEOPLE))
        return cohort(PEOPLE, arrays, **contents)

    return read


def with_column(name, values, base=MIXTURES):
    return shares(np.column_stack([base, values]), ["CD4T", "Mono", "NK", name], PEOPLE)


@pytest.mark.parametrize("noise", [1e-17, 1e-6])
def test_a_solvers_noise_is_zero(forty, noise):
    with pytest.raises(InputError, match=r"'Eos' is zero.*--drop-types"):
        forty(proportions=with_column("Eos", np.linspace(-noise, noise, 40)))


@pytest.mark.parametrize("whole", [1, 100])
@pytest.mark.parametrize(
    "values", [np.linspace(0.04, 0.06, 40), np.arange(20, 60), MIXTURES[:, 0] + MIXTURES[:, 2]]
)
def test_a_column_that_is_no_share_of_the_cells(forty, values, whole):
    expected = forty().proportions
    study = forty(proportions=with_column("CETYGO", values, MIXTURES * whole))
    assert_allclose(study.proportions, expected)
    assert "'CETYGO' not taken as cell types" in study.notes[0]
    rows = with_column("extra", values * whole, MIXTURES * whole)
    with pytest.raises(InputError, match="Leave 'extra' out with --drop-types"):
        forty(proportions=rows)
    assert_allclose(forty(proportions=rows, drop=("extra",)).proportions, expected)
    assert forty(proportions=rows, drop=("extra,NK",)).cell_types == ["CD4T", "Mono"]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("decimals", [2, 3, 8])
def test_rare_types_are_kept_where_sums_are_rough(forty, seed, decimals):
    rng = np.random.default_rng(seed)
    exact, names = rng.dirichlet([30, 8, 5, 3, 1, 0.5], 40), list("ABCDEF")
    for values in (exact, exact * rng.normal(1.02, 0.01, (40, 1))):
        assert forty(proportions=shares(values.round(decimals), names, PEOPLE)).cell_types == names


def as_r_names(ids):
    return [name.replace("-", ".") if name[0] == "P" else f"X{name}" for name in ids]


@pytest.mark.parametrize("seed", range(3))
def test_every_layout_of_covariates_gives_the_same_design(forty, seed):
    rng = np.random.default_rng(seed)
    pcs, order = rng.normal(0, 0.1, (40, 2)), rng.permutation(40)
    rows = table(["PC1", "PC2"], pcs[order].T.tolist(), [PEOPLE[i] for i in order])
    eigenvec = [[str(i // 2), *row] for i, row in enumerate(rows[1:])]
    for content in (
        rows,
        rows + rows[3:5],
        transposed(rows),
        [["id", *as_r_names(transposed(rows)[0][1:])], *transposed(rows)[1:]],
        joined(eigenvec, " "),
        eigenvec,
        [["#FID", "IID", "PC1", "PC2"], *eigenvec],
    ):
        study = forty(covariates=content)
        assert (study.samples, study.covariate_names) == (sorted(PEOPLE), ["PC1", "PC2"])
        assert_array_equal(study.covariates, pcs[np.argsort(PEOPLE)])
        assert not any(name in " ".join(study.notes) for name in PEOPLE)


def test_every_layout_of_a_sample_map_gives_the_same_pairs(forty):
    chips = [
        (str(9 * 10**11 + i // 8), f"R0{i % 8}C01")
        for i in np.random.default_rng(0).permutation(40)
    ]
    arrays = list(map("_".join, chips))
    sheet = [[name, *chip] for name, chip in zip(PEOPLE, chips, strict=True)]
    controls = [["control", "7", "R01C01"], ["control", "7", "R02C01"]]
    illumina = [["Sample_Name", "Sentrix_ID", "Sentrix_Position"], *sheet, *controls]
    for content in (
        transposed([arrays, PEOPLE]),
        "[Header],,\nProject Name,blood,\n[Data],,\n" + joined(illumina, ","),
        [["donor", "Slide", "Array"], *sheet, sheet[0]],
        table(["Basename"], [[f"idat/{name}" for name in arrays]], PEOPLE),
    ):
        for written in (arrays, as_r_names(arrays)):
            study = forty([*written, "7_R01C01", "7_R02C01"], sample_map=content)
            pairs = dict(zip(study.samples, study.methylation_ids, strict=True))
            assert pairs == dict(zip(PEOPLE, written, strict=True))


def test_ids_that_r_altered_are_matched_and_counted(forty):
    arrays = as_r_names(PEOPLE[:20]) + PEOPLE[20:]
    study = forty(arrays)
    assert dict(zip(study.samples, study.methylation_ids, strict=True)) == dict(
        zip(PEOPLE, arrays, strict=True)
    )
    assert study.notes == ["m.tsv: matched 20 IDs that R had altered."]


@pytest.mark.parametrize(
    ("true", "altered"),
    [
        ("0042", "42"),
        ("42", "42.0"),
        ("p9", "P9"),
        ("P-9", "P_9"),
        ("3-1", "1-Mar"),
        ("200512330011", "2.00512E+11"),
    ],
)
def test_nobody_is_lost_to_a_spelling(cohort, true, altered):
    ids, other = [*IDS[:5], true], [*IDS[:5], altered]
    for arrays, listed in ((other, ids), (ids, other)):
        with pytest.raises(InputError, match=re.escape(repr(altered))):
            cohort(ids, arrays, proportions=shares(ids=listed))
        kept = cohort(ids, arrays, proportions=shares(ids=listed), samples="\n".join(IDS[:5]))
        assert kept.samples == IDS[:5]


def test_covariates_with_a_name_that_ids_can_have(forty):
    names = ["mixture", "subject", "donor_id"]
    columns = [MIXTURES[:, 0], ["maths", "art"] * 20, [f"d{i}" for i in range(40)]]
    study = forty(covariates=table(names, columns, PEOPLE))
    assert study.covariate_names == ["mixture", "subject=maths"]
    assert "'donor_id' taken as further IDs" in study.notes[0]


@pytest.mark.parametrize(
    ("name", "levels"),
    [
        ("batch", [2, 5, 9, 11]),
        ("SamplePlate", [0, 1, 2, 3]),
        ("x", [1.0, 2.0, 3.0, 4.0]),
        ("x", [200512330011 + 7 * i for i in range(4)]),
    ],
)
def test_numbers_that_could_be_labels_must_be_declared(forty, name, levels):
    rows, values = table([name], [levels * 10], sorted(PEOPLE)), np.array(levels * 10)
    with pytest.raises(InputError, match=f"'{name}' has 4 whole.*--categorical.*--quantitative"):
        forty(covariates=rows)
    study = forty(cell_covariates=rows, kinds={"categorical": (name,)})
    coded = [float(column.partition("=")[2]) for column in study.cell_covariate_names]
    assert len(set(coded)) == 3
    assert_array_equal(study.cell_covariates, values[:, None] == coded)
    for named in (name, "*"):
        assert_array_equal(
            forty(covariates=rows, kinds={"quantitative": (named,)}).covariates[:, 0], values
        )


def test_ages_counts_and_two_codes_are_quantities(forty):
    columns = {
        "age": [1, 2, 3, 4, 5],
        "age_at_study": [30, 41, 52, 63, 7],
        "platelets": [150, 210, 340, 199, 260],
        "falls": [0, 1, 2, 3, 4],
        "n_visits": [1, 2, 3, 1, 1],
        "batch": [1, 2, 1, 2, 2],
        "smoker": [0, 1, 0, 0, 1],
    }
    study = forty(covariates=table(columns, [c * 8 for c in columns.values()], sorted(PEOPLE)))
    assert dict(zip(study.covariate_names, study.covariates[:5].T.tolist(), strict=True)) == columns


def bed(*segments):
    header = ["#chr", "start", "end", *["name"] * (len(segments[0]) > 4), *IDS[::-1]]
    return [header, *([*map(str, s[:-1]), *map(str, s[-1][::-1])] for s in segments)]


U, V, W = [0, 1, 2, 0, 1, 2], [2, 1, 0, 0.5, 0, 0], [0.1, 0.2, 0.3, 0.4, 0.5, 1000]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"arrays": ARRAYS}, r"g.vcf \('007'.*m.tsv \('R00C01'.*--sample-map"),
        ({"genotyped": [*IDS, "A"]}, "g.vcf: has sample 'A' twice"),
        ({"proportions": shares(ids=ARRAYS)}, "no sample in common.*'007'.*'R00C01'"),
        ({"proportions": shares()[:3], "samples": "A\n"}, "none of the 1 samples"),
        ({"arrays": ARRAYS, "sample_map": [*PAIRS, [ARRAYS[0], "Z"]]}, "array 'R00C01' twice"),
        ({"arrays": ARRAYS, "sample_map": [*PAIRS[1:], [ARRAYS[0], "A"]]}, "'A' two arrays"),
        ({"sample_map": "x\ty\n"}, "needs one column of methylation IDs"),
        ({"proportions": shares() + shares(SHARES[::-1])[4:5]}, "lists sample 'A' twice"),
        ({"proportions": shares(names=["NK", "B cell", "NK"])}, "has 'NK' twice"),
        ({"proportions": [shares()[0][:-1], *shares()[1:]]}, "name missing from the header"),
        ({"proportions": changed(shares(), 4, 1, "0.6")}, "do not sum to 0.9-1.1.* for 'A'\\."),
        ({"proportions": changed(shares(), 4, 1, "-0.02")}, "negative.* for 'A'\\."),
        ({"proportions": changed(shares(), 4, 1, "NA")}, "missing for 'A'\\."),
        ({"proportions": shares(SHARES * [1, 1, np.nan])}, "no values under 'NK'"),
        ({"covariates": table(["cells"], [["1,485.3", "2,620.4"] * 3])}, "no thousands separators"),
        ({"drop": ("Gran",)}, "--drop-types names 'Gran'.*'CD4T', 'Mono', 'NK'"),
        ({"drop": ("NK", "Mono")}, "two cell types are needed"),
        ({"merge": {"NK": "CD4T+Mono"}}, "'NK' is already a cell type"),
        ({"merge": {"T": "CD4T+NK", "U": "NK"}}, "uses 'NK' twice"),
        ({"merge": {"T": "CD4T+NK"}, "drop": ("NK",)}, "'NK' is in both"),
        ({"covariates": table(["age"], [AGES])[1:]}, "Add a header row"),
        ({"covariates": changed(table(["age"], [AGES]), 5, 1, "old")}, "sample 'B', 'old' is not"),
        ({"covariates": changed(table(["age"], [AGES]), 5, 1, "Inf")}, "infinite for 'B'"),
        ({"covariates": table(["chip"], [list("uvwxyy")])}, "'chip' has 5 levels among 6"),
        ({"covariates": table(["sex"], [list("FMFMfM")])}, "both 'F' and 'f'"),
        ({"covariates": table(["age", "bmi"], [AGES, ["NA"] * 6])}, "'bmi' is missing for 6 of 6"),
        ({"covariates": [[i, i, "31.5", "0.2"] for i in IDS]}, "Add a header row"),
        (
            {"covariates": table(["age"], [AGES]), "kinds": {"categorical": ("age,sx",)}},
            "names 'sx', but the covariates are 'age'",
        ),
        (
            {"covariates": table(["sex"], [SEXES]), "kinds": {"quantitative": ("sex",)}},
            "'F' is not a number",
        ),
        ({"kinship": "ID1\tID2\tz\nA\tB\t1\n"}, "needs a column named Kinship"),
        ({"kinship": "ID1\tID2\tKinship\nA\tB\t1\n"}, "implies a relationship of 2"),
        ({"kinship": "ID1\tID2\tKinship\nx\ty\t0.25\n"}, "no sample in common"),
        ({"kinship": "ID1\tID2\tKinship\nA\tB\t0.5\nB\tA\t0.25\n"}, "two different values"),
        ({"kinship": "id\tA\tB\nA\t1\t0\n"}, "not a square matrix"),
        ({"kinship": "id\tA\tB\nA\t0\t1\nB\t1\t0\n"}, "0 on its diagonal"),
        ({"local": [bed((1, 0, 10, U), (1, 5, 20, V))]}, "0-10 and 5-20 on chromosome '1' overlap"),
        ({"local": [bed((1, 9, 9, U))]}, "start below the end"),
        (
            {"local": [bed((1, 0, 9, U), (1, 0, 9, V), (2, 0, 9, U))]},
            "no segment on chromosome '2'",
        ),
        ({"local": [shares()]}, "needs a header of chr, start, end"),
    ],
)
def test_refusals(cohort, options, message):
    with pytest.raises(InputError, match=message):
        cohort(**options)


def square(scale, labelled):
    values = np.eye(6) + 0.01
    values[0, 3] = values[3, 0] = 1
    values[1, 2] = values[2, 1] = 0.5
    rows = table(IDS, (values * scale).tolist())
    return [rows[0], *rows[:0:-1]] if labelled else [row[1:] for row in rows]


@pytest.mark.parametrize(
    "content",
    [
        "#FID1\tIID1\tFID2\tIID2\tKINSHIP\n0\tA\t0\t007\t.5\n0\t7\t0\t1e5\t.25\n0\tB\t0\tC\t-.1\n",
        "FID ID1 ID2 Kinship\nf 7 1e5 0.25\nf 1e5 7 0.25\ng A 007 0.5\ng A Z 0.5\ng A A 0.5\n",
        "  IID1  IID2  PI_HAT\n   007     A       1\n   1e5     7     0.5\n",
        square(1, True),
        square(0.5, True),
        square(1, False),
    ],
)
def test_kinship(cohort, content):
    assert [a.tolist() for a in cohort(kinship=content).kinship] == [[0, 1], [3, 2], [1, 0.5]]


@pytest.mark.parametrize("rows", ["", "G\tH\t0.25\n", "A\tB\t0.001\n"])
def test_a_kinship_file_without_relatives_in_the_study(cohort, rows):
    study = cohort([*IDS, "G", "H"], kinship="#IID1\tIID2\tKINSHIP\n" + rows)
    assert [len(array) for array in study.kinship] == [0, 0, 0]


def test_kinship_from_plink2(cohort, tmp_path):
    calls = np.random.default_rng(0).binomial(2, 0.4, (2000, 6))
    calls[:, 4] = calls[:, 3]
    header = ["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT", *IDS]
    genotypes = np.array(["0/0", "0/1", "1/1"])[calls].tolist()
    rows = [["1", str(i + 1), *".AC...", "GT", *row] for i, row in enumerate(genotypes)]
    vcf = saved(tmp_path / "g.vcf", "##fileformat=VCFv4.2\n" + joined([header, *rows]))
    command = [program("plink2"), "--vcf", vcf, "--make-king-table", "--out", tmp_path / "k"]
    subprocess.run([*command, "--memory", "700", "--threads", "1"], check=True, capture_output=True)
    kinship = cohort(kinship=(tmp_path / "k.kin0").read_text()).kinship
    assert [array.tolist() for array in kinship] == [[3], [4], [1]]


@pytest.mark.parametrize(
    "files",
    [
        [bed((1, 0, 20, U), (2, 0, 9, U)), bed((1, 10, 30, W), ("chr1", 0, 10, V), (2, 0, 9, V))],
        [
            bed((1, 0, 10, U), (1, 0, 10, V), (1, 10, 20, U), (1, 10, 20, W)),
            bed((2, 0, 9, U), (2, 0, 9, V)),
        ],
        [
            bed(
                (1, 0, 10, "EUR", V),
                (1, 10, 20, "EUR", W),
                (1, 0, 20, "AFR", U),
                (2, 0, 9, "AFR", U),
                (2, 0, 9, "EUR", V),
            )
        ],
        [
            bed((1, 0, 20, "s1", U)),
            bed((2, 0, 9, U)),
            bed((1, 0, 10, "a", V), (1, 10, 20, "b", W)),
            bed((2, 0, 9, V)),
        ],
    ],
)
def test_local_covariates(cohort, files):
    local = cohort(local=files).local
    assert len(set(local.names)) == 2
    assert local.segment_of("1", np.array([0, 1, 10, 11, 20, 21, 99])).tolist() == [
        -1,
        0,
        0,
        1,
        1,
        -1,
        -1,
    ]
    assert local.segment_of("2", np.array([5])).tolist() == [2]
    assert local.segment_of("X", np.array([5])).tolist() == [-1]
    assert [local.values(s).T.tolist() for s in range(3)] == [[U, V], [U, W], [U, V]]


def test_equal_neighbours_make_one_segment_and_gaps_take_the_mean(cohort):
    study = cohort(local=[bed((1, 0, 5, U), (1, 5, 9, U), (1, 9, 12, ["NA", *U[1:]]))])
    assert study.local.segment_of("1", np.array([1, 9, 10])).tolist() == [0, 0, 1]
    assert study.local.values(1)[:, 0].tolist() == [1.2, *U[1:]]
    assert "1 missing values" in study.notes[0]


@pytest.mark.parametrize(
    ("folder", "prefix", "shape", "covariates"),
    [("gse79262-tcell-meqtl", "", (53, 3), 3), ("gse42861-whole-blood", "omicwas_", (658, 7), 6)],
)
def test_real_cohorts(cohort, folder, prefix, shape, covariates):
    stem = f"data/{folder}/{prefix}"
    ids = open_matrix(shared(stem + "beta.tsv.gz")).samples
    study = cohort(
        ids,
        ids,
        proportions=shared(stem + "cell_proportions.tsv").read_bytes(),
        covariates=shared(stem + "covariates.tsv").read_bytes(),
    )
    assert (study.proportions.shape, len(study.covariate_names)) == (shape, covariates)
    assert_allclose(study.proportions.sum(axis=1), 1)


def test_qtltools_covariates(cohort):
    ids = open_matrix(shared("data/geuvadis-chr22/expression.bed.gz")).samples
    covariates = shared("data/geuvadis-chr22/covariates.txt.gz").read_bytes()
    even = shares(np.full((358, 3), 1 / 3), ids=ids)
    study = cohort(ids, ids, proportions=even, covariates=covariates)
    assert study.covariates.shape == (358, 53)
    assert study.covariates[0, :2].tolist() == [-13.1128, 36.4013]


def test_several_files_of_covariates_each_have_their_own_ids(cohort):
    study = cohort(
        arrays=ARRAYS,
        sample_map=[["array", "donor"], *map(list, zip(ARRAYS, IDS, strict=True))],
        covariates=table(["age", "PC1"], [AGES, SHARES[:, 0]]),
        more=transposed(table(["PC1"], [SHARES[:0:-1, 1]], ARRAYS[:0:-1])),
    )
    assert study.covariate_names == ["age", "PC1 (covariates)", "PC1 (more)"]
    assert_array_equal(study.covariates, np.c_[AGES, SHARES[:, :2]][1:])
    assert study.dropped == {"no covariates": ["007"]}


def test_a_local_segment_that_runs_past_its_chromosome_stays_on_it(cohort):
    local = cohort(local=[bed((1, 5, 10**12, U), (2, 5, 9, V))]).local
    assert local.segment_of("1", np.array([5, 6, 2**31 - 1])).tolist() == [-1, 0, 0]
    assert local.segment_of("2", np.array([5, 6, 10])).tolist() == [-1, 1, -1]

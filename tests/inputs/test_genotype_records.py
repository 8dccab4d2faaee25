"""What is made of a record: the kernels against cyvcf2, the fields, and the filters."""

import gzip

import numpy as np
import pysam
import pytest
from numpy.testing import assert_allclose

from hbiqtl.errors import InputError
from hbiqtl.inputs.genotypes import inspect_genotypes, iter_sites, short_cuts
from hbiqtl.inputs.genotypes.filters import REASONS
from tests.inputs.genotype_forms import (
    assert_matches_twin,
    line,
    opened,
    save,
    summary,
    vcf_text,
    whole,
)
from tests.reference import genotypes as reference
from tests.support import shared

DEFAULTS = {"maf": 0.05, "max_missing": 0.05, "min_r2": 0.8, "hwe": 1e-6, "min_carriers": 20}
LAYOUTS = ["GT", "GT", "GT:DP", "DS", "GP", "GT:DS:GP", "GT:DP:GP:DS", "GT:GP", "DP:DS"]
both_forms = pytest.mark.parametrize("form", ["vcf", "bcf"])


def random_cell(rng, fields, n_alts, messy):
    odd = rng.random(6) < 0.15 * messy
    ploidy = rng.choice([1, 1, 3]) if odd[0] else 2
    alleles = [str(a) for a in rng.integers(0, n_alts + 1, ploidy)]
    if odd[1]:
        alleles[rng.integers(ploidy)] = "."
    style = rng.choice(["{:.2e}", "{:.12f}", "+{:.2f}"]) if odd[2] else f"{{:.{rng.integers(7)}f}}"
    n_genotypes = n_alts + 1 if ploidy == 1 else (n_alts + 1) * (n_alts + 2) // 2
    parts = {
        "GT": "/|"[rng.integers(2)].join(alleles),
        "DP": str(rng.integers(300)),
        "DS": "." if odd[3] else ",".join(map(style.format, rng.uniform(0, ploidy, n_alts) % 2)),
        "GP": "." if odd[4] else ",".join(map("{:.3g}".format, rng.dirichlet([1] * n_genotypes))),
    }
    keys = fields.split(":")
    return ":".join(parts[key] for key in keys[: rng.integers(1, 5) if odd[5] else None])


def random_lines(seed, n):
    rng = np.random.default_rng(seed)
    for pos in range(1, 121):
        fields, n_alts = str(rng.choice(LAYOUTS)), rng.choice([1, 1, 1, 1, 2, 3, 11])
        messy, r2 = rng.random() < 0.5, [f"{x:.2f}" for x in rng.uniform(0.3, 1, n_alts)]
        info = rng.choice([".", f"ER2=0;R2={r2[0]}", f"IMP;DR2={','.join(r2)}", f"INFO={r2[0]}"])
        cells = [random_cell(rng, fields, n_alts, messy) for _ in range(n)]
        # htslib cannot read a record in which every sample omits a field.
        cells[0] = random_cell(rng, fields, n_alts, False)
        alt = ",".join("C" * (k + 1) for k in range(n_alts))
        yield line(pos, cells, alt=alt, info=str(info), fields=fields)


@pytest.mark.parametrize(("seed", "n"), list(enumerate([2, 3, 9, 18, 37])))
def test_random_records_agree_with_cyvcf2(tmp_path, seed, n):
    text = vcf_text(list(random_lines(seed, n)))
    columns = np.random.default_rng(seed).permutation(n)[: max(2, n - 1)]
    samples, plain = [f"s{i}" for i in columns], save(tmp_path, text)
    windows = save(tmp_path, text.replace("\n", "\r\n"))
    for path, field in [(windows, "auto"), (plain, "GP"), (plain, "GT")] + [
        (save(tmp_path, text, "bcf"), field) for field in ("auto", "GP", "GT")
    ]:
        options = {"dosage_field": field, "min_r2": 0.5}
        genotypes = opened(tmp_path, path, samples=samples, **options)
        passed, dropped = assert_matches_twin(genotypes, plain, columns, **options)
        assert passed > 20 and dropped["low imputation quality"]


def test_the_short_cuts_take_plain_lines_and_agree_with_cyvcf2(tmp_path, monkeypatch):
    rng, lines = np.random.default_rng(0), []
    for pos, fields in enumerate(["GT", "DS", "GT:DS:GP", "GT:DP:GP:DS"] * 30, 1):
        lines.append(
            line(pos, [random_cell(rng, fields, 1, False) for _ in range(19)], fields=fields)
        )
    genotypes = opened(tmp_path, save(tmp_path, vcf_text(lines), "tbi"))
    with monkeypatch.context() as patch:
        patch.delattr("hbiqtl.inputs.genotypes.samples.decode")
        quick = genotypes.read("1", 1, 999)
    monkeypatch.setattr(short_cuts, "decode", lambda *arguments: None)
    assert summary(genotypes.read("1", 1, 999)) == summary(quick) and len(quick) == 120


def test_the_dosage_short_cut_takes_only_plain_numbers():
    rng, out, taken = np.random.default_rng(0), np.empty(1, np.float32), 0
    for _ in range(4000):
        cell = "".join(rng.choice(list("0123456789.,-e/?"), rng.integers(0, 10)))
        cell = cell[:1] + "." + cell[2:] if rng.random() < 0.7 else cell
        data = np.frombuffer(f"\t{cell}\n12345678".encode(), np.uint8)
        is_plain = len(cell) <= 8 and (cell[:1] + cell[2:]).isdigit() and cell[1:2] in ("", ".")
        done = short_cuts.plain_dosages(data, len(cell) + 1, 1, 0, False, out)
        assert done == is_plain, cell
        assert not is_plain or out[0] == np.float32(cell)
        taken += is_plain
    assert taken > 500


@pytest.mark.parametrize(
    ("name", "field"),
    [
        ("beagle_imputed", "auto"),
        ("minimac4_imputed", "auto"),
        ("minimac4_imputed", "GT"),
        ("fastqtl_ds_only", "auto"),
    ],
)
def test_imputation_programs(tmp_path, name, field):
    path, options = shared(f"data/formats/vcf/{name}.vcf.gz"), DEFAULTS | {"dosage_field": field}
    genotypes = opened(tmp_path, path, **options)
    assert genotypes.field == field.replace("auto", "DS")
    passed, dropped = assert_matches_twin(genotypes, path, **options)
    assert passed > 200 and ("low imputation quality" in dropped) == ("imputed" in name)


@pytest.mark.parametrize("name", ["beagle_imputed", "minimac4_imputed"])
def test_probabilities_give_the_programs_own_dosages(tmp_path, name):
    path = shared(f"data/formats/vcf/{name}.vcf.gz")
    ds, gp = (whole(tmp_path, path, dosage_field=f, maf=0.1) for f in ("DS", "GP"))
    assert ds.ids == gp.ids and len(ds) > 100
    # Beagle rounds each number to two decimals.
    assert_allclose(ds.dosages, gp.dosages, atol=0.025)


def test_specification_examples_are_read_or_refused(tmp_path, capfd):
    paths, read = sorted(shared("data/formats/vcf/hts-specs-4.3").iterdir()), 0
    for path in paths:
        assert all(len(batch.pos) == len(batch.af) for batch in iter_sites(path))
        if "\tGT" not in path.read_text():
            with pytest.raises(InputError, match=r"no samples|no GT, DS or GP"):
                inspect_genotypes([path])
            continue
        genotypes = opened(tmp_path, path)
        assert capfd.readouterr().err == ""
        assert_matches_twin(genotypes, path)
        capfd.readouterr()
        read += 1
    assert len(paths) == 25 and read >= 10


@both_forms
def test_dosages_are_preferred_and_filters_see_them(tmp_path, form):
    cells = "0|0:0.4:0.7,0.3,0 0|0:0.2:0.9,0.1,0"
    path = save(tmp_path, vcf_text([line(5, cells, fields="GT:DS:GP")]), form)
    assert opened(tmp_path, path).field == "DS"
    assert_allclose(whole(tmp_path, path, maf=0.15).dosages, [[0.4, 0.2]])
    assert list(whole(tmp_path, path, maf=0.15, dosage_field="GP").dropped) == ["low MAF"]
    assert list(whole(tmp_path, path, dosage_field="GT").dropped) == ["monomorphic"]


def test_a_field_that_the_file_lacks_is_refused(tmp_path):
    text = vcf_text([line(5, "0/0 0/1")]).replace("ID=DS", "ID=XX")
    with pytest.raises(InputError, match="--dosage-field is DS, but the file has only GT"):
        opened(tmp_path, save(tmp_path, text), dosage_field="DS")


@both_forms
def test_multiallelics_half_calls_and_ids(tmp_path, form):
    cells = "0/0 0/1 1/1 0/1"
    lines = [
        line(10, "0/2 1/2 2/2 0/0", name="rs1", alt="C,T"),
        line(20, "0/. ./1 1|1 0/0", name="rs2"),
        line(30, cells),
        line(40, cells, name="rs2"),
        *[line(50, cells, name="rs3")] * 2,
    ]
    found = whole(tmp_path, save(tmp_path, vcf_text(lines), form))
    assert found.ids.to_pylist() == ["1:10:A:C", "1:10:A:T", "rs2", "1:30:A:G", "rs2", "1:50:A:G"]
    assert found.dosages[:3].tolist() == [[0, 1, 0, 0], [1, 1, 2, 0], [1, 1, 2, 0]]
    assert found.dropped["duplicate"].tolist() == [50]


@both_forms
def test_haploid_males_count_twice_and_stay_out_of_hwe(tmp_path, form):
    females, males = ["0/0", "0/1", "0/1", "1/1"] * 10, ["0", "1"] * 40
    lines = [
        line(1, females + males, "X"),
        line(2, [f"{c}:{c.count('1') * 0.9}" for c in females + males], "X", fields="GT:DS"),
        line(3, ["0/0", "1/1"] * 20 + males, "X"),
        line(4, females + [f"{c}/{c}" for c in males], "X"),
        line(5, ["0", "1", "1", "2"] * 10 + ["0", "2"] * 40, "X", fields="DS"),
        line(6, females + [f"{c}/{c}" for c in males], "1"),
    ]
    found = whole(tmp_path, save(tmp_path, vcf_text(lines), form), hwe=1e-6)
    assert_allclose(found.dosages[:, -4:], [[0, 2, 0, 2], [0, 1.8, 0, 1.8], *[[0, 2, 0, 2]] * 2])
    assert found.dropped["Hardy-Weinberg"].tolist() == [6, 3]


@pytest.mark.parametrize("form", ["vcf", "bcf", "pgen"])
def test_failed_records_are_dropped_but_labels_are_no_failures(tmp_path, form):
    flags = ["PASS", ".", "GENOTYPED", "PASS;GENOTYPED", "LowQual", "GENOTYPED;LowQual"]
    lines = [line(pos, "0/0 0/1", flag=flag) for pos, flag in enumerate(flags, 1)]
    path = save(tmp_path, vcf_text([*lines, line(7, "0/0 0/1", alt="*")]), form)
    found = whole(tmp_path, path)
    assert found.pos.tolist() == [1, 2, 3, 4]
    assert summary(found)[2] == {"failed FILTER": [5, 6], "spanning deletion": [7]}
    assert len(whole(tmp_path, path, keep_flagged=True)) == 7


@both_forms
def test_hundreds_of_alts(tmp_path, form):
    alts = ",".join("C" * k for k in range(1, 301))
    lines = [line(1, "0/0 0/256 300/300", alt=alts), line(2, "0/0 0/1 ./.", alt=alts)]
    found = whole(tmp_path, save(tmp_path, vcf_text(lines), form))
    assert list(map(len, found.alt.to_pylist())) == [256, 300, 1]
    assert found.dosages.tolist() == [[0, 1, 0], [0, 0, 2], [0, 1, 0.5]]


@pytest.mark.parametrize("form", ["vcf", "bcf", "pgen"])
def test_quality_in_any_spelling(tmp_path, form):
    infos = ["R2=+0.3", "R2=3e-1", "R2=.3", "ER2=0.3;R2=+0.9", "R2=.;INFO=0.3", "R2=nan"]
    lines = [line(pos, "0/0 0/1", info=info) for pos, info in enumerate(infos, 1)]
    found = whole(tmp_path, save(tmp_path, vcf_text(lines), form), min_r2=0.8)
    assert found.pos.tolist() == [4, 6]


def test_a_bcf_header_whose_idx_is_not_the_last_key(tmp_path):
    path = save(tmp_path, vcf_text([line(1, "0/0:0.25 0/1:0.75", fields="GT:DS")]), "bcf")
    content = gzip.decompress(path.read_bytes())
    start = content.index(b"##FORMAT=<ID=DS")
    old = content[start : content.index(b">", start)]
    *keys, description, number = old.split(b",")
    with pysam.BGZFile(str(path), "wb") as file:
        file.write(content.replace(old, b",".join([*keys, number, description])))
    assert whole(tmp_path, path).dosages.tolist() == [[0.25, 0.75]]


@pytest.mark.parametrize(
    ("form", "kind"), [("vcf", "String"), ("bcf", "String"), ("bcf", "Integer")]
)
def test_dosages_declared_as_another_type(tmp_path, form, kind):
    text = vcf_text([line(1, "0 2 . 1", fields="DS")])
    text = text.replace("DS,Number=A,Type=Float", f"DS,Number=1,Type={kind}")
    assert whole(tmp_path, save(tmp_path, text, form)).dosages.tolist() == [[0, 2, 1, 1]]


def test_a_field_that_every_sample_omits(tmp_path):
    path = save(tmp_path, vcf_text([line(1, "0/0 0/1 1/1", fields="GT:DS")]))
    assert whole(tmp_path, path).dosages.tolist() == [[0, 1, 2]]


def test_monomorphic_among_the_chosen_samples(tmp_path):
    path = save(tmp_path, vcf_text([line(1, "0/0 0/0 0/1"), line(2, "0/1 0/1 0/0")]))
    found = whole(tmp_path, path, samples=["s1", "s0"])
    assert found.dropped["monomorphic"].tolist() == [1, 2] and found.dosages.shape == (0, 2)


@pytest.mark.parametrize("least_p", [1e-6, 0.003, 0.05, 0.7, 1])
def test_hwe_for_every_table_of_24_people(tmp_path, least_p):
    tables = [(a, b, 24 - a - b) for a in range(24) for b in range(25 - a) if a + b > 0 and b < 24]
    lines = [line(k, np.repeat(["0/0", "0/1", "1/1"], t)) for k, t in enumerate(tables, 1)]
    found = whole(tmp_path, save(tmp_path, vcf_text(lines)), hwe=least_p)
    expected = [k for k, table in enumerate(tables, 1) if reference.hwe_p(*table) >= least_p]
    assert found.pos.tolist() == expected and len(expected) < len(tables)


def test_filters_match_their_twin_and_ignore_which_allele_is_ref(tmp_path):
    rng = np.random.default_rng(1)
    eighths = 8 * rng.binomial(2, rng.uniform(0, 1, (500, 1)), (500, 40)).astype(float)
    eighths[:100] = 16 * (eighths[:100] > 0)
    eighths[300:] = (eighths[300:] + rng.integers(-4, 5, (200, 40))).clip(0, 16)
    eighths[rng.random(eighths.shape) < 0.03] = np.nan
    eighths[0, 0] = 20
    options, results = DEFAULTS | {"min_carriers": 6, "hwe": 1e-3}, []
    for dosages, ref, alt in ((eighths / 8, "A", "G"), (2 - eighths / 8, "G", "A")):
        lines = [
            line(k, [f"{d}".replace("nan", ".") for d in row], ref=ref, alt=alt, fields="DS")
            for k, row in enumerate(dosages, 1)
        ]
        path = save(tmp_path, vcf_text(lines))
        _, dropped = assert_matches_twin(opened(tmp_path, path, **options), path, **options)
        results.append((whole(tmp_path, path, **options).dosages, dropped))
    assert results[0][1] == results[1][1] and set(dropped) == set(REASONS[3:-1])
    assert_allclose(results[0][0], 2 - results[1][0], atol=1e-6)


@pytest.mark.parametrize("form", ["vcf", "gzip", "bcf"])
def test_site_frequencies(tmp_path, form):
    lines = [
        line(9, "0/0 0/0", alt="C,T", info="AF=0.01,0.2;AC=1,1;AN=4"),
        line(5, "0/0 0/0", "X", ref="ACG", info="AC=3;AN=10"),
        line(7, "1 0/1", "X"),
        line(2, "./. ./."),
    ]
    found = [
        (batch.contig, *row)
        for batch in iter_sites(save(tmp_path, vcf_text(lines), form))
        for row in zip(batch.pos, batch.ref.to_pylist(), batch.alt.to_pylist(), batch.af)  # noqa: B905
    ]
    assert sorted(row[:4] for row in found) == [
        ("1", 2, "A", "G"),
        ("1", 9, "A", "C"),
        ("1", 9, "A", "T"),
        ("X", 5, "ACG", "G"),
        ("X", 7, "A", "G"),
    ]
    assert_allclose([row[4] for row in sorted(found)], [np.nan, 0.01, 0.2, 0.3, 0.75], rtol=0)

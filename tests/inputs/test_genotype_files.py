"""Every format, index and layout gives the same variants."""

import gzip
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from hbiqtl.errors import InputError
from hbiqtl.inputs.genotypes import htslib, inspect_genotypes, vcf
from tests.inputs.genotype_forms import (
    FORMS,
    assert_matches_twin,
    called_lines,
    concatenate,
    everything,
    line,
    opened,
    save,
    summary,
    vcf_text,
    whole,
)
from tests.support import program, shared

LINES = called_lines(0, count=2500)
FILTERS = {"maf": 0.1, "max_missing": 0.05, "hwe": 0.01}
SAMPLES = [f"s{i}" for i in np.random.default_rng(0).permutation(41)[:37]]


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder = tmp_path_factory.mktemp("forms")
    return {form: save(folder, vcf_text(LINES), form) for form in FORMS}


@pytest.fixture(scope="module")
def plain(paths, tmp_path_factory):
    return opened(tmp_path_factory.mktemp("cache"), paths["vcf"], samples=SAMPLES, **FILTERS)


def assert_same(genotypes, expected):
    assert list(map(summary, everything(genotypes))) == list(map(summary, everything(expected)))
    assert list(map(summary, genotypes.spread(700))) == list(map(summary, expected.spread(700)))


@pytest.mark.parametrize("form", FORMS)
def test_formats_agree_and_nothing_is_written_beside_them(tmp_path, paths, plain, form, capfd):
    before = sorted(paths[form].parent.iterdir())
    genotypes = opened(tmp_path, paths[form], samples=SAMPLES, **FILTERS)
    assert genotypes.contigs == {"1": "1", "2": "2"}, "3 and X are only in the header"
    assert len(genotypes.read("3", 1, 10**9)) == 0 and genotypes.field == "GT"
    assert_same(genotypes, plain)
    assert sorted(paths[form].parent.iterdir()) == before
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("form", FORMS)
def test_regions_hold_exactly_their_positions(tmp_path, paths, form):
    genotypes, rng = opened(tmp_path, paths[form]), np.random.default_rng(1)
    pos = np.array([int(text.split("\t")[1]) for text in LINES[2500:]])
    edges = np.concatenate([pos, pos + 1, pos - 1, np.arange(0, 3_100_000, 1 << 14)])
    for start, end in np.sort(rng.choice(edges, (25, 2))):
        found = genotypes.read("2", start, end)
        seen = np.sort(np.concatenate([found.pos, *found.dropped.values()]))
        assert seen.tolist() == pos[(pos >= start) & (pos <= end)].tolist()
    assert inspect_genotypes([paths[form]]).estimated_records == pytest.approx(5000, rel=0.1)


@pytest.mark.parametrize("form", ["vcf", "tbi", "bcf+csi", "pgen"])
def test_a_deletion_belongs_to_the_region_of_its_position(tmp_path, form):
    lines = [line(16_000, "0/0 0/1", ref="A" * 40_000), line(20_000, "0/0 0/1")]
    genotypes = opened(tmp_path, save(tmp_path, vcf_text(lines), form))
    assert genotypes.read("1", 1, 16_384).pos.tolist() == [16_000]
    assert genotypes.read("1", 16_385, 90_000).pos.tolist() == [20_000]


@pytest.mark.parametrize("form", ["vcf", "gzip", "bcf", "bed"])
def test_shuffled_records(tmp_path, plain, form, monkeypatch):
    monkeypatch.setattr(vcf, "_SORT_BYTES", 300_000)
    lines = [LINES[k] for k in np.random.default_rng(2).permutation(len(LINES))]
    path = save(tmp_path, vcf_text(lines), form)
    assert_same(opened(tmp_path, path, samples=SAMPLES, **FILTERS), plain)


def test_contigs_whose_names_start_alike(tmp_path):
    lines = [line(pos, "0/0 0/1", name) for pos, name in enumerate(["1", "10", "11", "1", "2"], 1)]
    parts = everything(opened(tmp_path, save(tmp_path, vcf_text(lines))))
    assert [part.pos.tolist() for part in parts] == [[1, 4], [2], [3], [5]]


@pytest.mark.parametrize("form", ["bgzip", "bcf"])
def test_a_sorted_bgzip_file_is_indexed_where_it_lies(tmp_path, paths, form):
    opened(tmp_path, paths[form])
    assert [path.suffix for path in tmp_path.rglob("*.*")] == [".csi"]


def test_one_file_a_chromosome_each_with_its_own_sample_order(tmp_path, plain):
    rows = [text.rstrip().split("\t") for text in LINES[2500:]]
    lines = ["\t".join(row[:9] + row[:8:-1]) + "\n" for row in rows]
    second = save(tmp_path, vcf_text(lines, [f"s{i}" for i in range(40, -1, -1)]), "pgen")
    first = save(tmp_path, vcf_text(LINES[:2500]), "tbi")
    assert_same(opened(tmp_path, second, first, samples=SAMPLES, **FILTERS), plain)
    with pytest.raises(InputError, match="given twice"):
        inspect_genotypes([second, second.with_suffix(".psam")])
    strangers = save(tmp_path, vcf_text([line(1, "0/0 0/1")], ["a", "b"]))
    with pytest.raises(InputError, match="none of its samples"):
        inspect_genotypes([first, strangers])


def test_a_spread_comes_from_hundreds_of_places_on_the_autosomes(tmp_path):
    lines = called_lines(3, 10_000, 8, ("1", "2", "X"), 100_000_000)
    genotypes = opened(tmp_path, save(tmp_path, vcf_text(lines), "tbi"), maf=0.25)
    parts = list(genotypes.spread(2000))
    places = {(part.contig, pos // 400_000) for part in parts for pos in part.pos}
    ids = concatenate(parts).ids.to_pylist()
    assert 1800 <= len(ids) == len(set(ids)) <= 2500
    assert len(places) > 300 and {contig for contig, _ in places} == {"1", "2"}


def test_a_spread_finds_a_small_region_in_an_empty_chromosome(tmp_path):
    lines = [*called_lines(3, 3000, 8, ["1"]), line(200_000_000, ["0/1"] * 8)]
    genotypes = opened(tmp_path, save(tmp_path, vcf_text(lines)))
    pos = concatenate(list(genotypes.spread(1000))).pos
    assert 900 <= len(pos) <= 1300 and len(set(pos // 100_000)) >= 25
    assert sum(map(len, genotypes.spread(10_000))) == len(genotypes.read("1", 1, 10**9))


@pytest.mark.parametrize("form", ["vcf", "bgzip", "tbi", "bed", "pgen"])
def test_inspection_finds_contigs_that_the_header_omits(tmp_path, form):
    path = save(tmp_path, vcf_text(LINES, contigs=()), form)
    assert list(inspect_genotypes([path]).contigs) == ["1", "2"]


@pytest.mark.parametrize("form", ["vcf", "gzip", "bgzip", "bcf"])
def test_records_are_estimated_from_the_head(tmp_path, form, monkeypatch):
    path = save(tmp_path, vcf_text(called_lines(1, 5000, 100)), form)
    monkeypatch.setattr(htslib, "_HEAD_BYTES", path.stat().st_size // 2)
    assert inspect_genotypes([path]).estimated_records == pytest.approx(10_000, rel=0.15)


@pytest.mark.parametrize("form", ["tbi", "bcf", "pgen"])
def test_a_path_like_a_url_is_only_a_path(tmp_path, paths, plain, form, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = Path(f"file:///nowhere/{paths[form].name}")
    with pytest.raises(InputError, match="No such file"):
        inspect_genotypes([path])
    shutil.copytree(paths[form].parent, path.parent)
    assert_same(opened(tmp_path, path, samples=SAMPLES, **FILTERS), plain)


def test_an_index_older_than_its_file_is_used_if_it_fits(tmp_path):
    path = save(tmp_path, vcf_text(LINES[:50]), "tbi")
    os.utime(f"{path}.tbi", (0, 0))
    assert not inspect_genotypes([path]).needs_index


def test_an_index_is_not_among_the_files(paths):
    assert inspect_genotypes([paths["tbi"]]).files == [paths["tbi"]]


@pytest.mark.parametrize("suffix", [".bed", ".bim", ".fam", ".pgen", ".pvar", ".psam"])
def test_any_file_names_a_plink_set(tmp_path, paths, suffix):
    path = paths["bed" if suffix in (".bed", ".bim", ".fam") else "pgen"]
    files = inspect_genotypes([path.with_suffix(suffix)]).files
    assert files[0] == path and sorted(files) == sorted(path.parent.iterdir())
    with pytest.raises(InputError, match=r"its PLINK set has no g\.\w+ beside it"):
        inspect_genotypes([shutil.copy(path.with_suffix(suffix), tmp_path)])


def test_plink_tables_as_other_programs_write_them(tmp_path):
    lines = [line(pos, "0/0 0/1 1/1") for pos in (5, 100_000, 7)]
    path = save(tmp_path, vcf_text(lines), "bed")
    bim = "chr23 a 0 5 0 A\r\n\r\n chr23  b 0.5 1e+05 G A \r\nchr23 c 0 -7 G A\r\n"
    path.with_suffix(".bim").write_bytes(bim.encode())
    path.with_suffix(".fam").write_text("f 1 0 0 1 -9\ng 1 0 0 2 -9\ng 007 0 0 2 -9")
    assert inspect_genotypes([path]).samples == ["f_1", "g_1", "g_007"]
    found = opened(tmp_path, path).read("X", 1, 10**6)
    assert found.pos.tolist() == [5, 100_000] and found.alt.to_pylist() == [".", "G"]
    assert found.dosages.tolist() == [[0, 1, 2]] * 2
    with pytest.raises(InputError, match="--dosage-field is DS"):
        opened(tmp_path, path, dosage_field="DS")


@pytest.mark.parametrize(
    ("psam", "samples"),
    [
        ("# made by hand\n##more\n#IID SEX\na 1\nb 2\nc 2\n", "a b c"),
        ("#FID IID\n0 a surplus\n0 b\n0 c 1 2\n", "a b c"),
        ("#IID SID\na 1\na 2\nc 0\n", "a_1 a_2 c"),
        ("#FID IID SID\nf a 1\nf a 2\ng a 1\n", "f_a_1 f_a_2 g_a"),
        ("# no header\n0 a 0 0 1 -9\n0 b 0 0 1 -9\n0 c 0 0 1 -9\n", "a b c"),
    ],
)
def test_valid_psam_files(tmp_path, psam, samples):
    path = save(tmp_path, vcf_text([line(1, "0/0 0/1 1/1")]), "pgen")
    path.with_suffix(".psam").write_text(psam)
    assert inspect_genotypes([path]).samples == samples.split()


@pytest.mark.parametrize("form", ["vcf", "gzip", "bgzip"])
def test_text_as_editors_save_it(tmp_path, form):
    text = vcf_text(LINES[:50])
    right = summary(whole(tmp_path, save(tmp_path, text)))
    spaced = text.replace(LINES[9], f"\n{LINES[9]}") + "\n"
    for saved in (
        "\ufeff" + text,
        text.replace("\n", "\r\n"),
        text[:-1],
        spaced,
        text[text.index("#CHROM") :],
    ):
        assert summary(whole(tmp_path, save(tmp_path, saved, form))) == right


@pytest.mark.parametrize("form", ["vcf", "bcf", "pgen"])
@pytest.mark.parametrize(
    ("names", "pos", "keys"),
    [
        ("22 23 24 25 26", 5000, "22 X Y MT"),
        ("chr22 PAR1 chrX", 5000, "22 X"),
        ("23 24 25 26 29", 5000, "23 24 25 26 29"),
        ("23 25 X", 5000, "23 25 X"),
        ("23 24 25 26", 20_000_000, "23 24 25 26"),
    ],
)
def test_numbers_above_22_are_sex_chromosomes_only_in_people(tmp_path, form, names, pos, keys):
    lines = [line(pos + k, "0/0 0/1", name) for k, name in enumerate(names.split())]
    genotypes = opened(tmp_path, save(tmp_path, vcf_text(lines, contigs=names.split()), form))
    assert list(genotypes.contigs) == keys.split()
    assert sum(map(len, everything(genotypes))) == len(lines)


def test_plinks_chromosome_set(tmp_path):
    path = save(tmp_path, vcf_text([line(1, "0/0 0/1", name) for name in ("23", "39")]), "pgen")
    pvar = path.with_suffix(".pvar")
    pvar.write_text("##chrSet=<autosomePairCt=38,X,Y,XY,M>\n" + pvar.read_text())
    assert opened(tmp_path, path).contigs == {"23": "23", "X": "39"}


def test_plink_males_stay_out_of_hwe_on_x(tmp_path):
    cells = ["0/0", "0/1", "0/1", "1/1"] * 10 + ["0/0", "1/1"] * 40
    path = save(tmp_path, vcf_text([line(1, cells), line(2, cells, "X")]), "pgen")
    sexes = "".join(f"s{i} {2 if i < 40 else 1}\n" for i in range(120))
    path.with_suffix(".psam").write_text(f"#IID SEX\n{sexes}")
    found = whole(tmp_path, path, hwe=1e-6)
    assert found.pos.tolist() == [2] and found.dosages[0, 36:42].tolist() == [0, 1, 1, 2, 0, 2]
    mostly_female = sexes.replace(" 1\n", " 2\n", 79)
    path.with_suffix(".psam").write_text(f"#IID SEX\n{mostly_female}")
    assert len(whole(tmp_path, path, hwe=1e-6)) == 0


def test_plink_pseudoautosomal_regions_are_part_of_x(tmp_path):
    names = ["PAR1", "chrX", "XY", "25", "PAR2"]
    lines = [line(pos, "0/0 0/1", name) for pos, name in enumerate(names, 1)]
    path = save(tmp_path, vcf_text(lines), "pgen")
    assert whole(tmp_path, path).pos.tolist() == [1, 2, 3, 4, 5]
    assert list(opened(tmp_path, path).contigs) == ["X"]


def plink2(folder, *arguments):
    resources = ["--threads", "1", "--memory", "640", "--silent", "--out", folder / "made"]
    subprocess.run([program("plink2"), *arguments, *resources], check=True)
    return folder / "made.pgen"


def test_plink2_dosages_and_quality_with_a_compressed_pvar(tmp_path):
    specimen = shared("data/formats/vcf/minimac4_imputed.vcf.gz")
    path = tmp_path / "head.vcf"
    path.write_bytes(b"".join(gzip.decompress(specimen.read_bytes()).splitlines(True)[:300]))
    made = plink2(tmp_path, "--vcf", path, "dosage=DS", "--make-pgen", "vzs")
    genotypes = opened(tmp_path, made.with_suffix(".pvar.zst"), maf=0.05, min_r2=0.8)
    assert genotypes.field == "DS"
    # PLINK 2 stores a dosage to the nearest 1 / 16,384.
    assert assert_matches_twin(genotypes, path, atol=4e-5, maf=0.05, min_r2=0.8)[0] > 30
    calls, dosages = (whole(tmp_path, made, dosage_field=f) for f in ("GT", "DS"))
    rows = [dosages.ids.to_pylist().index(name) for name in calls.ids.to_pylist()]
    # PLINK 2 makes a call where the dosage is within 0.1 of a whole number.
    nearest = dosages.dosages[rows].round()
    called = abs(dosages.dosages[rows] - nearest) < 0.09
    assert len(rows) > 30 and (calls.dosages == nearest)[called].all()
    assert (calls.dosages != dosages.dosages[rows])[called].any()


@pytest.mark.parametrize("field", ["auto", "GT"])
def test_plink2_multiallelics(tmp_path, field):
    rng, lines = np.random.default_rng(4), []
    for pos, n_alts in enumerate(rng.integers(1, 4, 60), 1):
        cells = [f"{a}|{b}" for a, b in rng.integers(0, n_alts + 1, (20, 2))]
        lines.append(line(pos, [*cells, "./."], alt=",".join("CGT"[:n_alts])))
    path = save(tmp_path, vcf_text(lines))
    made = plink2(tmp_path, "--vcf", path, "--make-pgen")
    assert summary(whole(tmp_path, made, dosage_field=field)) == summary(whole(tmp_path, path))

"""Values planted in every input must reach no file that others can read."""

import base64
import gzip
import os
import re

import numpy as np
import pandas as pd
import pytest

from tests.support import hbiqtl

NAME = "Zq7person"
PLANTED = {
    "methylation": [0.6180339, 0.4142135, 0.5772156],
    "proportions": [0.3183098, 0.3678794, 0.3010299],
    "covariates": [73112.37, 14142.13, 27182.81],
    "dosages": [1.2345, 0.8765, 1.1357],
}


def rewrite(path):
    """Give everyone a recognisable name, and the first three people recognisable values."""
    text = (gzip.decompress if path.suffix == ".gz" else bytes)(path.read_bytes()).decode()
    rows = [line.split("\t") for line in text.splitlines()]
    if "genotypes" in path.name:
        rows.insert(1, ['##FORMAT=<ID=DS,Number=A,Type=Float,Description="Dosage">'])
        for row in rows:
            if row[0] == "#CHROM":
                row[9:] = [NAME + sample for sample in row[9:]]
            elif len(row) > 9:
                dosages = [*PLANTED["dosages"], *(call.count("1") for call in row[12:])]
                row[8:] = ["DS", *map(str, dosages)]
        path.unlink()
        path.with_suffix(".gz.tbi").unlink()
        path = path.with_suffix("")
    elif path.stem in ("proportions", "covariates") or path.stem.endswith("_samples"):
        for row in rows[1:]:
            row[0] = NAME + row[0]
            if "donor" in rows[0]:
                row[rows[0].index("donor")] = NAME + row[rows[0].index("donor")]
        for row, value in zip(rows[1:], PLANTED.get(path.stem, []), strict=False):
            row[1] = str(value)
            if path.stem == "proportions":
                row[2:] = ["0.4", f"{0.6 - value:.7f}"]
    else:
        first = sum(name in ("probe", "BP", "CHR", "cpg", "cpg_id") for name in rows[0])
        rows[0][first:] = [NAME + sample for sample in rows[0][first:]]
        for row in rows[1::9]:
            row[first : first + 3] = map(str, PLANTED["methylation"])
    path.write_text("".join("\t".join(row) + "\n" for row in rows))
    path.chmod(0o600)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder, umask = tmp_path_factory.mktemp("privacy"), os.umask(0o022)
    data, out = folder / "data", folder / "out"
    size = ["--samples=150", "--cell-types=3", "--covariates=3", "--cpgs=150", "--variants=600"]
    shape = ["--variants-per-mb=20", "--meqtl-share=0.7", "--sorted-donors=15"]
    hbiqtl("simulate", "--out", data, *size, *shape, "--jobs=1")
    for pattern in ("*genotypes.vcf.gz", "*methylation.tsv", "sorted_*.tsv", "*_samples.tsv"):
        for path in sorted(data.glob(pattern)):
            rewrite(path)
    for name in ("proportions", "covariates"):
        rewrite(data / f"{name}.tsv")
    # One person is dropped, and two are swapped, so that there is something to say of them.
    shares = (data / "proportions.tsv").read_text().splitlines(keepends=True)
    (data / "proportions.tsv").write_text("".join(shares[:-1]))
    header, rest = (data / "methylation.tsv").read_text().split("\n", 1)
    names = header.split("\t")
    names[20], names[21] = names[21], names[20]
    (data / "methylation.tsv").write_text("\t".join(names) + "\n" + rest)
    out.mkdir()
    commands = f"""
        select-models --methylation {data}/marker_methylation.tsv
            --samples {data}/marker_samples.tsv
            --validation {data}/validation_methylation.tsv
            --validation-samples {data}/validation_samples.tsv --out {out}/markers;
        report {out}/markers;
        proportions --methylation {data}/methylation.tsv --reference {out}/markers/reference.tsv
            --out {out}/cells.tsv;
        priors --genotypes {data}/sorted_genotypes.vcf --sorted CD4T={data}/sorted_CD4T.tsv
            --out {out}/priors --jobs 1;
        fit --genotypes {data}/genotypes.vcf --methylation {data}/methylation.tsv --jobs 1
            --proportions {data}/proportions.tsv --covariates {data}/covariates.tsv
            --priors {out}/priors --out {out}/run;
        call {out}/run --jobs 1;
        coloc {out}/run --gwas trait={data}/gwas.tsv.gz --jobs 1;
        enrich {out}/run --annotation enhancers={data}/enhancers.bed;
        replicate {out}/run --against {data}/replication.tsv --jobs 1;
        export {out}/run --format tsv --out {out}/results.tsv;
        export {out}/run --format dense --region 1 --out {out}/dense.tsv.gz --jobs 1;
        export {out}/run --format locus --cpg {rest.split()[0]} --out {out}/locus.tsv;
        export {out}/run --format design --cpg {rest.split()[0]} --out {out}/design.tsv;
        plot {out}/run --figure swaps --out {out}/swaps.svg;
        plot {out}/run --figure genotype --out {out}/genotype.svg;
        report {out}/run --signals 1"""
    try:
        for command in commands.split(";"):
            hbiqtl(*command.split())
        yield out
    finally:
        os.umask(umask)


def is_shared(path, top):
    above = [folder for folder in path.parents if folder.is_relative_to(top)]
    return path.stat().st_mode & 0o044 and all(one.stat().st_mode & 0o011 for one in above)


def found_in(path):
    """The kinds of planted value in a file. One number may be there by chance, but not two."""
    content, numbers = path.read_bytes(), np.empty(0)
    if path.suffix == ".parquet":
        frame = pd.read_parquet(path)
        numbers = frame.select_dtypes("number").to_numpy(float).ravel()
        content += frame.select_dtypes(exclude="number").to_csv().encode()
    else:
        content = gzip.decompress(content) if path.suffix == ".gz" else content
        for packed in re.findall(rb"svg\+xml;base64,([\w+/=]+)", content):
            content += base64.b64decode(packed)
        numbers = np.array(re.findall(rb"\d+\.\d{2,}", content), float)
    kinds = {"names"} if NAME.encode() in content else set()
    for kind, values in PLANTED.items():
        if sum(np.isclose(numbers, value, 2e-7, 0).any() for value in values) > 1:
            kinds.add(kind)
    return kinds


def test_no_planted_value_is_in_a_file_that_others_can_read(study):
    shared = [path for path in study.rglob("*") if path.is_file() and is_shared(path, study)]
    assert {"report.html", "meqtls.parquet", "results.tsv", "swaps.svg"} <= {p.name for p in shared}
    assert {path: kinds for path in shared if (kinds := found_in(path))} == {}


def test_the_search_finds_them_where_they_belong(study):
    assert found_in(study / "design.tsv") >= {"names", "proportions", "covariates", "dosages"}
    assert "methylation" in found_in(study.parent / "data/methylation.tsv")
    for name in ("run/run.json", "run/qc/samples.parquet", "cells.tsv"):
        assert "names" in found_in(study / name)


def test_pictures_and_copies_of_individuals_are_the_owners_alone(study):
    hbiqtl("report", study / "run", "--signals", 1, "--individuals")
    try:
        assert "names" in found_in(study / "run/report.html")
        private = [study / "genotype.svg", study / "locus.tsv", study / "run/report.html"]
        private += [*(study / "run.cache").rglob("*"), *(study / "priors/priors").iterdir()]
        assert [path for path in private if path.is_file() and is_shared(path, study)] == []
    finally:
        hbiqtl("report", study / "run", "--signals", 1)

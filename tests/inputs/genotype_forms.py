"""Genotypes in every format, and ways to read and compare them."""

import gzip
import tempfile
from pathlib import Path

import numpy as np
import pgenlib
import pyarrow as pa
import pysam
import pysam.bcftools
from numpy.testing import assert_allclose

from hbiqtl.inputs.genotypes import Variants, build_index, inspect_genotypes, open_genotypes
from hbiqtl.settings.common import VariantFilters
from tests.reference import genotypes as reference

LOOSE = {"maf": 0, "max_missing": 1, "min_r2": 0, "hwe": 0, "min_carriers": 0}
VCF_FORMS = ["vcf", "gzip", "bgzip", "tbi", "csi", "bcf", "bcf+csi"]
FORMS = [*VCF_FORMS, "bed", "pgen"]
_DEFINITIONS = [
    ("FORMAT", "GT", "1", "String"),
    ("FORMAT", "DS", "A", "Float"),
    ("FORMAT", "GP", "G", "Float"),
    ("FORMAT", "DP", "1", "Integer"),
    *(("INFO", key, ".", "Float") for key in ("R2", "DR2", "INFO", "AF", "ER2")),
    *(("INFO", key, ".", "Integer") for key in ("AC", "AN")),
    ("INFO", "IMP", "0", "Flag"),
]


def line(pos, cells, chrom="1", name=".", ref="A", alt="G", info=".", fields="GT", flag="."):
    cells = cells.split() if isinstance(cells, str) else cells
    return "\t".join([chrom, str(pos), name, ref, alt, ".", flag, info, fields, *cells]) + "\n"


def vcf_text(lines, samples=None, contigs=("1", "2", "3", "X")):
    samples = samples or [f"s{i}" for i in range(lines[0].count("\t") - 8)]
    head = ["##fileformat=VCFv4.3", *(f"##contig=<ID={name}>" for name in contigs)]
    head += [f'##FILTER=<ID={name},Description="">' for name in ("LowQual", "GENOTYPED")]
    head += ['##{}=<ID={},Number={},Type={},Description="">'.format(*d) for d in _DEFINITIONS]
    head.append("\t".join(["#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT", *samples]))
    return "\n".join(head) + "\n" + "".join(lines)


def called_lines(seed, count=300, n=41, contigs=("1", "2"), length=3_000_000):
    """Sorted biallelic calls, which every format can hold. Some positions are tied."""
    rng, lines = np.random.default_rng(seed), []
    spellings = np.array(["0/0", "0/1", "1/1", "./."])
    for chrom in contigs:
        pos = np.sort(rng.choice(rng.integers(1, length, 4 * count), count))
        calls = rng.binomial(2, rng.uniform(0, 1, (count, 1)), (count, n))
        calls[rng.random(calls.shape) < 0.02] = 3
        for k, cells in enumerate(spellings[calls].tolist()):
            name, alt = f"rs{chrom}_{k}" if k % 7 else ".", "G" + "T" * (k % 5)
            lines.append(line(pos[k], cells, chrom, name, alt=alt))
    return lines


def save(folder, text, form="vcf"):
    """Write VCF text in one of FORMS, alone in a new folder below `folder`."""
    folder = Path(tempfile.mkdtemp(dir=folder))
    if form in ("bed", "pgen"):
        return _save_plink(folder / f"g.{form}", text)
    plain, path = folder / "g.vcf", folder / ("g.bcf" if "bcf" in form else "g.vcf.gz")
    plain.write_bytes(text.encode())
    if form == "vcf":
        return plain
    if form == "gzip":
        path.write_bytes(gzip.compress(text.encode(), 1, mtime=0))
    elif "bcf" in form:
        pysam.bcftools.view("--no-version", "-Ob1", "-o", str(path), str(plain), catch_stdout=False)
    else:
        pysam.tabix_compress(str(plain), str(path))
    if form == "bcf+csi":
        pysam.bcftools.index(str(path))
    elif form in ("tbi", "csi"):
        pysam.tabix_index(str(path), preset="vcf", csi=form == "csi")
    plain.unlink()
    return path


def _save_plink(path, text):
    head, *rows = (row.split("\t") for row in text.splitlines() if not row.startswith("##"))
    codes = {"0/0": 0, "0/1": 1, "1/1": 2, "./.": -9}
    calls = np.array([[codes[cell] for cell in row[9:]] for row in rows], np.int8)
    if path.suffix == ".pgen":
        with pgenlib.PgenWriter(bytes(path), calls.shape[1], len(calls)) as writer:
            writer.append_biallelic_batch(calls)
        tables = {".psam": [["#IID", "SEX"], *([sample, "NA"] for sample in head[9:])]}
        tables[".pvar"] = [row[:8] for row in (head, *rows)]
    else:
        bits = np.select([calls == 0, calls == 1, calls == 2], [3, 2, 0], 1)
        bits = np.pad(bits, ((0, 0), (0, -bits.shape[1] % 4))).reshape(-1, 4)
        path.write_bytes(b"\x6c\x1b\x01" + (bits @ [1, 4, 16, 64]).astype(np.uint8).tobytes())
        tables = {".fam": [["0", sample, "0", "0", "0", "-9"] for sample in head[9:]]}
        tables[".bim"] = [[row[0], row[2], "0", row[1], row[4], row[3]] for row in rows]
    for suffix, table in tables.items():
        path.with_suffix(suffix).write_text("".join("\t".join(row) + "\n" for row in table))
    return path


def opened(cache, *paths, samples=None, **filters):
    """With LOOSE filters, but for those given."""
    files, index = inspect_genotypes(paths), Path(tempfile.mkdtemp(dir=cache))
    build_index(files, index)
    return open_genotypes(files, index, samples or files.samples, VariantFilters(**LOOSE | filters))


def everything(genotypes):
    return [genotypes.read(key, 1, 2**40) for key in sorted(genotypes.contigs)]


def concatenate(parts):
    """Variants end to end."""
    dropped = {
        why: np.concatenate([part.dropped[why] for part in parts if why in part.dropped])
        for why in {why for part in parts for why in part.dropped}
    }
    pos, af, dosages = (
        np.concatenate([vars(p)[n] for p in parts]) for n in ("pos", "af", "dosages")
    )
    labels = (pa.concat_arrays([vars(p)[name] for p in parts]) for name in ("ids", "ref", "alt"))
    return Variants(pos, *labels, af, dosages, dropped)


def whole(cache, *paths, **options):
    return concatenate(everything(opened(cache, *paths, **options)))


def summary(variants):
    """Everything in a Variants, in a form that == compares."""
    labels = [column.to_pylist() for column in (variants.ids, variants.ref, variants.alt)]
    numbers = [array.tobytes() for array in (variants.pos, variants.af, variants.dosages)]
    return labels, numbers, {why: pos.tolist() for why, pos in variants.dropped.items()}


def assert_matches_twin(genotypes, path, columns=slice(None), atol=1e-6, **filters):
    """The default tolerance is that of single precision."""
    passed, dropped = reference.read(path, VariantFilters(**LOOSE | filters), columns)
    parts, found = everything(genotypes), {}
    for part in parts:
        assert (np.diff(part.pos) >= 0).all()
        assert_allclose(part.af, part.dosages.mean(axis=1, dtype=float) / 2, atol=1e-6)
        alleles = part.ref.to_pylist(), part.alt.to_pylist()
        for *key, dosages in zip(part.pos.tolist(), *alleles, part.dosages, strict=True):
            found[genotypes.contigs[part.contig], *key] = dosages
    assert found.keys() == passed.keys()
    assert_allclose([found[key] for key in passed], list(passed.values()), atol=atol, rtol=0)
    ours = concatenate(parts).dropped
    assert {why: sorted(pos) for why, pos in ours.items() if why != "duplicate"} == dropped
    return len(passed), dropped

import pyarrow as pa
import pytest

from hbiqtl.errors import InputError
from hbiqtl.inputs.manifest import read_manifest

ILLUMINA = """Illumina, Inc.,,,,,,
[Assay],,,,,,
IlmnID,Name,CHR,MAPINFO,UCSC_RefGene_Name,UCSC_RefGene_Group,Relation_to_UCSC_CpG_Island
cg01_TC21,cg01,1,100,B;A;B,Body;TSS200;Body,N_Shore
cg02_BC11,cg02,X,200,,,
cg03_BC11,cg03,0,0,A,Body,Island
[Controls],,,,,,
1,STAINING,Red,DNP,,,
"""


def pairs(manifest, annotation):
    rows, codes, names = manifest.labels(annotation)
    return [(row, names[code]) for row, code in zip(rows, codes, strict=True)]


def test_an_illumina_manifest_is_matched_by_base_id(tmp_path):
    (path := tmp_path / "manifest.csv").write_text(ILLUMINA)
    found = read_manifest(path).at(pa.array(["cg03", "cg09", "cg01_TC22", "cg02"]))
    assert found.chrom.to_pylist() == [None, None, "1", "X"]
    assert found.pos.tolist() == [-1, -1, 100, 200]
    assert pairs(found, "genes") == [(0, "A"), (2, "A"), (2, "B")]
    assert pairs(found, "island_relation") == [(0, "Island"), (2, "N_Shore"), (3, "OpenSea")]


def test_positions_alone_or_genes_alone_will_do(tmp_path):
    (path := tmp_path / "table").write_text("chr1\t99\t100\tcg01\n")
    assert read_manifest(path).pos.tolist() == [100]
    path.write_text("cpg\tgene\ncg01\tA, B\ncg02\tNA\n")
    assert pairs(read_manifest(path), "genes") == [(0, "A"), (0, "B")]
    path.write_text("cpg\tcolour\ncg01\tred\n")
    with pytest.raises(InputError, match="needs columns for the CpG and its place"):
        read_manifest(path)

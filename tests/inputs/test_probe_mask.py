import numpy as np
import pytest

from hbiqtl.errors import InputError
from hbiqtl.inputs.probe_mask import read_probe_mask
from tests.inputs.saved_forms import saved

IDS = [f"cg{i:08d}" for i in range(12)]
TABLES = {
    "Probe_ID\tMASK_mapping\tMASK_general": "{id}\t{other}\t{flag}",
    "CpG_chrm\tCpG_beg\tprobeID\tMASK.general": "chr1\t5\t{id}\t{flag}",
    "Probe_ID,mask,M_general": "{id},M_snp;M_nonuniq,{flag}",
    "cpg,masked": "{id},{flag:d}",
}
LISTS = {
    "": "{id}",
    "probe\treason": "{id}\tSNP",
    "TargetID,47,48": "{id},0,1",
    "#": "1\t5\t7\t{id}",
}


@pytest.mark.parametrize("seed", range(3))
def test_every_layout_masks_the_same_probes(tmp_path, seed):
    flags = dict(
        zip(IDS, np.random.default_rng(seed).permutation([True, False] * 6).tolist(), strict=True)
    )
    masked = [probe for probe in IDS if flags[probe]]
    for header, row in (TABLES | LISTS).items():
        probes = IDS if header in TABLES else masked
        rows = [row.format(id=probe, flag=flags[probe], other=not flags[probe]) for probe in probes]
        found = read_probe_mask(saved(tmp_path / "mask", "\n".join([header, *rows, ""])))
        assert [probe for probe in found if probe in IDS] == masked, header
    assert read_probe_mask(saved(tmp_path / "mask", "")) == []


@pytest.mark.parametrize(
    "content",
    [
        "probe\tkeep\ncg1\tTRUE\ncg2\tFALSE\n",
        "probe\tMASK_snp5\tMASK_mapping\ncg1\tTRUE\tFALSE\n",
        "cg1\tTRUE\ncg2\tFALSE\n",
        "probe\tgood\ncg1\t1\ncg2\t0\n",
        "probe\tmask\ncg1\tTRUE\ncg2\tFALSE\ncg3\tmaybe\n",
    ],
)
def test_flags_of_unknown_meaning_are_refused(tmp_path, content):
    with pytest.raises(InputError, match="TRUE or FALSE"):
        read_probe_mask(saved(tmp_path / "mask", content))

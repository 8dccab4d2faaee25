import numpy as np
import pytest

from hbiqtl.errors import InputError
from hbiqtl.inputs.sample_sheet import read_sample_sheet
from tests.inputs.saved_forms import joined, saved

LAYOUTS = {
    "sample": "{chip}_{place}",
    "Sample_Name Sentrix_ID Sentrix_Position": "tube{place} {chip} {place}",
    "Slide Array": "{chip} {place}",
    "Basename": "idat/{chip}_{place}",
}


@pytest.mark.parametrize("prefix", ["", "X"])
def test_every_layout_gives_the_same_samples(tmp_path, prefix):
    types = np.random.default_rng(0).choice(["B", "NK"], 6).tolist()
    expected = {f"{prefix}2005_R0{i}C01": cell_type for i, cell_type in enumerate(types)}
    for header, ids in LAYOUTS.items():
        rows = [[*ids.format(chip=2005, place=f"R0{i}C01").split(), t] for i, t in enumerate(types)]
        path = saved(tmp_path / "sheet", joined([[*header.split(), "cell_type"], *rows, rows[0]]))
        sheet = read_sample_sheet(path, set(expected), None, ())
        assert {sample.name: sample.cell_type for sample in sheet.samples} == expected


def test_no_sample_is_lost_to_a_spelling(tmp_path):
    path = saved(tmp_path / "sheet", "sample\tcell_type\n9\tB\n10\tNK\n")
    with pytest.raises(InputError, match="'9' where another file has '09'"):
        read_sample_sheet(path, {"09", "10"}, None, ())


@pytest.mark.parametrize("label", ["nk", "NK.", "\uff2e\uff2b"])
def test_a_cell_type_has_one_spelling(tmp_path, label):
    path = saved(tmp_path / "sheet", f"sample\tcell_type\na\tNK\nb\t{label}\n")
    with pytest.raises(InputError, match="has both 'NK' and"):
        read_sample_sheet(path, {"a", "b"}, None, ())

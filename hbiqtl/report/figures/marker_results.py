"""What `select-models` wrote."""

from functools import cached_property

import pandas as pd

from hbiqtl.inputs.newick import read_newick
from hbiqtl.models.lineage import Lineage
from hbiqtl.report.figures import style
from hbiqtl.report.figures.reading import frame
from hbiqtl.report.figures.results import Results
from hbiqtl.store.folder import Folder
from hbiqtl.store.markers import COMMON, STAGE

LONGEST_JOINED = 20


class MarkerResults(Results):
    def __init__(self, folder: Folder) -> None:
        self.record = folder.require(STAGE)
        self.notes = self.record["notes"]
        lineage = Lineage.from_newick(read_newick(folder.path / "lineage.nwk"))
        super().__init__(folder, lineage, ("enrich",))
        self.groups = list(self.notes["groups"])
        self.group_labels = style.short_names(self.groups, 20)
        self.summary_group = COMMON if len(self.groups) > 1 else self.groups[0]
        """The group whose panels stand for the study."""
        self.members: dict[str, list[str]] = dict(
            sorted(self.notes["models"].items(), key=lambda model: len(model[1]))
        )
        self.numbered = {
            model: f"Clade {i}" for i, model in enumerate(filter(self._unwieldy, self.members), 1)
        }
        self.model_labels = style.short_names(self.members) | self.labels | self.numbered
        self.model_labels = {model: self.model_labels[model] for model in self.members}
        self.panels = self.table(STAGE, "panels").set_index(["group", "model"])

    def _unwieldy(self, model: str) -> bool:
        """A node that the tree does not name is called after all of its members."""
        members = self.members[model]
        return len(members) > 1 and model == "+".join(members) and len(model) > LONGEST_JOINED

    def sizes(self, group: str) -> pd.Series:
        """Markers by model."""
        return self.panels.loc[group, "markers"][list(self.members)]

    @cached_property
    def effects(self) -> pd.DataFrame:
        """Those against a reference, at the markers that every group shares."""
        keys = ["group", "model", "cpg_id"]
        names = [*keys, "cell_type", "delta", "validation_delta"]
        effects = frame(self.folder.path / "effects.parquet", names).dropna(subset="delta")
        return effects.merge(self.markers[keys], on=keys)

    @cached_property
    def markers(self) -> pd.DataFrame:
        """The common ones, a row for each group."""
        names = ["group", "model", "cpg_id", "probability", "common", "sex_effect"]
        markers = frame(self.folder.path / "markers.parquet", [*names, "chrom", "pos", "genes"])
        return markers[markers["common"]]

    @cached_property
    def ranked(self) -> pd.DataFrame:
        """Each common marker once, by the least of its differences from the reference."""
        keys = ["model", "cpg_id"]
        effects = self.effects.assign(size=self.effects["delta"].abs()).sort_values("size")
        least = effects.drop_duplicates(keys)[[*keys, "delta", "size"]]
        markers = self.markers.sort_values("probability", kind="stable").drop_duplicates(keys)
        markers = markers.merge(least, "left", keys)
        return markers.sort_values(
            ["size", "probability", "cpg_id"], ascending=[False, False, True]
        )

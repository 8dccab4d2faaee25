"""The GWAS beside a locus plot, from the files that `coloc` read."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from hbiqtl.genome.places import RunVariants
from hbiqtl.inputs.gwas import Trait, align
from hbiqtl.report.figures.featured import Featured, RawInputs
from hbiqtl.store.schemas import VARIANTS
from hbiqtl.store.tables import table_of

_PLACE = ["chrom", "pos", "ref", "alt"]


class GwasTrack(NamedTuple):
    trait: str
    z: np.ndarray
    """At each variant of a locus; NaN where the GWAS has none."""


def gwas_tracks(inputs: RawInputs, name: str, signals: Sequence[Featured]) -> list[GwasTrack]:
    """One for each signal. The trait's files are read once."""
    loci = [signal.locus.variants for signal in signals]
    variants = pd.concat(loci).drop_duplicates(_PLACE).sort_values(["chrom", "pos"], kind="stable")
    tested = RunVariants(table_of(VARIANTS, variants), inputs.results.run.autosomes)
    aligned = align(_reopen_trait(inputs, name), tested)
    known = variants[_PLACE].assign(z=aligned.beta / aligned.se)
    return [
        GwasTrack(name, one[_PLACE].merge(known, "left", _PLACE)["z"].to_numpy()) for one in loci
    ]


def _reopen_trait(inputs: RawInputs, name: str) -> Trait:
    """Its files may have moved, but must not have changed."""
    entry = inputs.results.traits[name]
    trait, files = Trait.from_json(entry), tuple(map(inputs.run.sources.find, entry["inputs"]))
    return dataclasses.replace(trait, files=files)

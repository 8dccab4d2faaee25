"""One pair's regression as a table, a sample a row."""

import numpy as np
import pyarrow as pa

from hbiqtl.errors import InputError, shown
from hbiqtl.genome.variant_names import VariantNames
from hbiqtl.models.scan.association import find_leads
from hbiqtl.scan.locus import Batch
from hbiqtl.scan.pairs import Pairs
from hbiqtl.settings.downstream import Export
from hbiqtl.store.tables import by_type


def design_table(batch: Batch, settings: Export) -> tuple[pa.Table, str]:
    """The table, and the variant's ID. Prefixes keep any two of the users' names apart."""
    dataset, variant = batch.locus.dataset, _variant(batch, settings)
    proportions = dataset.design.proportions.T
    dosage = batch.locus.dosages.values[variant].astype(np.float64)
    columns = {
        "sample": dataset.samples,
        "y": batch.m_scale[0],
        "y_mixing": batch.mixing[0],
        "dosage": dosage,
        **by_type("w", dataset.cell_types, proportions),
        **_covariates(batch),
        **by_type("g", dataset.cell_types, proportions * dosage[:, None]),
    }
    return pa.table(columns), batch.locus.variants.ids[variant].as_py()


def _variant(batch: Batch, settings: Export) -> int:
    cpg, variant = batch.all_pairs()
    if settings.variant is None:
        log_p = Pairs.test(batch, cpg, variant).tests.log_p_least
        return int(variant[find_leads(cpg, log_p, batch.distance(cpg, variant))[0]])
    names = VariantNames([settings.variant], batch.locus.dataset.record["autosomes"])
    found = variant[[row in names for row in pa.table(batch.identity(cpg, variant)).to_pylist()]]
    name = shown(settings.cpg[0])
    if len(found) != 1:
        raise InputError(
            f"{settings.run}: {len(found) or 'none'} of the variants tested for {name} "
            f"{'are' if len(found) else 'is'} called {shown(settings.variant)}. Give an ID from "
            f"the results, or {batch.locus.chrom}:POS:REF:ALT."
        )
    return int(found[0])


def _covariates(batch: Batch) -> dict[str, np.ndarray]:
    """Those that the scan used at this CpG."""
    dataset, segment = batch.locus.dataset, batch.cpgs.segment
    named = list(zip(dataset.record["covariates"], dataset.covariates.T, strict=True))
    if segment is not None:
        values = dataset.local_covariates[segment[0]]
        redundant = dataset.design.with_covariates(values)[1]
        local = enumerate(zip(dataset.record["local_covariates"], values.T, strict=True))
        named += [covariate for i, covariate in local if i not in redundant]
    return {f"c{number}_{name}": column for number, (name, column) in enumerate(named, 1)}

"""What is known of each CpG besides its methylation: place, annotation and variants."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.errors import InputError, examples
from hbiqtl.genome.contigs import contig_key, count_autosomes
from hbiqtl.inputs.manifest import Manifest
from hbiqtl.stages.select_models.study import Study

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sites:
    ids: pa.StringArray
    chrom: pa.StringArray
    pos: np.ndarray
    contigs: np.ndarray
    """Each CpG's contig key; empty where unknown."""
    manifest: Manifest | None
    has_variant: np.ndarray
    """1, 0, or NaN where no variant file covers the CpG."""

    @property
    def sex_linked(self) -> np.ndarray:
        return (self.contigs == "X") | (self.contigs == "Y")

    @property
    def autosomal(self) -> np.ndarray:
        return (self.pos > 0) & ~self.sex_linked & (self.contigs != "MT")

    def columns(self, rows: np.ndarray) -> dict[str, pa.Array]:
        pos, variant = self.pos[rows], self.has_variant[rows]
        return {
            "cpg_id": self.ids.take(rows),
            "chrom": self.chrom.take(rows),
            "pos": pa.array(pos, mask=pos < 0),
            "variant_at_cpg": pa.array(variant == 1, mask=np.isnan(variant)),
        }


def describe_sites(
    study: Study, manifest: Manifest | None, variants: Sequence[Path], maf: float
) -> Sites:
    chrom, pos = study.chrom, study.pos
    if manifest is not None:
        listed = manifest.ids
        manifest = manifest.at(study.ids)
        known = manifest.pos > 0
        for cells in manifest.annotations.values():
            known |= cells.is_valid().to_numpy(zero_copy_only=False)
        if not known.any():
            raise InputError(
                f"{manifest.path}: has none of the CpGs. It has {examples(listed[:2].to_pylist())}"
                f"; the methylation has {examples(study.ids[:2].to_pylist())}."
            )
        if not known.all():
            log.warning("%s: lacks %s of the CpGs.", manifest.path, f"{(~known).sum():,}")
        chrom, pos = pc.coalesce(chrom, manifest.chrom), np.where(pos > 0, pos, manifest.pos)
    names = chrom.fill_null("").dictionary_encode()
    autosomes = count_autosomes(names.dictionary.to_pylist())
    keys = np.array([contig_key(name, autosomes) for name in names.dictionary.to_pylist()])
    contigs = keys[names.indices.to_numpy()]
    has_variant = _variant_at_cpg(contigs, pos, variants, maf, autosomes)
    return Sites(study.ids, chrom, pos, contigs, manifest, has_variant)


def _variant_at_cpg(
    contigs: np.ndarray, pos: np.ndarray, variants: Sequence[Path], maf: float, autosomes: int
) -> np.ndarray:
    has_variant = np.full(len(pos), np.nan)
    if not variants:
        return has_variant
    if not (pos > 0).any():
        raise InputError("--variants needs the CpGs' positions, and --manifest gives none.")
    order = np.flatnonzero(pos > 0)
    order = order[np.argsort(pos[order])]
    rows = {str(key): order[contigs[order] == key] for key in np.unique(contigs[order])}
    for path in variants:
        cytosines = {key: pos[own] for key, own in rows.items()}
        for contig, hit in _hits(path, cytosines, maf, autosomes).items():
            has_variant[rows[contig]] = np.fmax(has_variant[rows[contig]], hit)
    if np.isnan(has_variant).all():
        raise InputError(
            f"{variants[0]}: has no variant on the CpGs' chromosomes ({examples(list(rows))})."
        )
    return has_variant


def _hits(
    path: Path, cytosines: dict[str, np.ndarray], maf: float, autosomes: int
) -> dict[str, np.ndarray]:
    """For each contig that the file has: which CpGs, given sorted, a common variant alters."""
    # Imported late, as most runs have no VCF.
    from hbiqtl.inputs.genotypes import iter_sites

    by_common: dict[str, np.ndarray] = {}
    by_any: dict[str, np.ndarray] = {}
    has_frequencies = False
    for sites in iter_sites(path, autosomes):
        has_frequencies |= not np.isnan(sites.af).all()
        if (places := cytosines.get(sites.contig)) is None or not len(sites.pos):
            continue
        ref, alt = (pc.binary_length(allele).to_numpy() for allele in (sites.ref, sites.alt))
        starts = (pc.utf8_slice_codeunits(allele, 0, 1) for allele in (sites.ref, sites.alt))
        # An indel begins with a base that it leaves alone, so an insertion must part C from G.
        anchored = (ref != alt) & pc.equal(*starts).to_numpy(zero_copy_only=False)
        first = np.searchsorted(places, sites.pos + anchored - 1)
        end = np.searchsorted(places, sites.pos + ref - 1, side="right")
        common = np.minimum(sites.af, 1 - sites.af).round(7) >= maf
        for hits, counted in ((by_common, common), (by_any, True)):
            if sites.contig not in hits:
                hits[sites.contig] = np.zeros(len(places), bool)
            for site in np.flatnonzero(counted & (first < end)):
                hits[sites.contig][first[site] : end[site]] = True
    if by_any and not has_frequencies:
        log.warning("%s: gives no allele frequencies, so all its variants count as common.", path)
    return by_common if has_frequencies else by_any

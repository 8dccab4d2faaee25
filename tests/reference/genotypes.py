"""Genotypes one cell at a time, through cyvcf2, and the filters in plain Python."""

from fractions import Fraction
from math import factorial

import cyvcf2
import numpy as np


def hwe_p(refs, hets, alts):
    n, copies = refs + hets + alts, hets + 2 * alts

    def ways(k):
        homs = (copies - k) // 2
        return 2**k * factorial(n) // (factorial(k) * factorial(homs) * factorial(n - k - homs))

    possible = [ways(k) for k in range(copies % 2, min(copies, 2 * n - copies) + 1, 2)]
    return float(Fraction(sum(w for w in possible if w <= ways(hets)), sum(possible)))


def _from_probabilities(gp, allele, n_alts):
    gp = gp[~np.isnan(gp)].astype(float)
    pairs = [(a, b) for b in range(n_alts + 1) for a in range(b + 1)]
    for genotypes in (pairs, [(a,) for a in range(n_alts + 1)]):
        if len(gp) == len(genotypes) and 0.9 <= gp.sum() <= 1.1:
            copies = [genotype.count(allele) for genotype in genotypes]
            return gp @ copies / gp.sum(), len(genotypes[0]) == 1
    return np.nan, False


def rows(path, field="auto"):
    """For each ALT: contig, position, REF, ALT, FILTER, quality, dosages and who is haploid."""
    file = cyvcf2.VCF(str(path))
    for record in file:
        n_alts, n = max(1, len(record.ALT)), len(file.samples)
        calls = [g[:-1] for g in record.genotypes] if "GT" in record.FORMAT else [[-1]] * n
        usable = [f for f in ("DS", "GP") if f in record.FORMAT and field in ("auto", f)]
        source = usable[0] if usable else None
        numbers = record.format(source) if source else None
        if source and numbers.ndim == 1:  # A field that the header omits comes as text.
            numbers = np.array([cell.split(",") for cell in numbers], float)
        qualities = [record.INFO.get(key) for key in ("R2", "DR2", "INFO")]
        quality = next((q for q in qualities if isinstance(q, float | tuple)), np.nan)
        for allele, alt in enumerate(record.ALT or ["."], 1):
            dosages, haploid = np.full(n, np.nan), np.zeros(n, bool)
            for i, call in enumerate(calls):
                if source == "DS" and numbers.shape[1] == n_alts:
                    dosages[i] = numbers[i, allele - 1]
                elif source == "GP":
                    dosages[i], haploid[i] = _from_probabilities(numbers[i], allele, n_alts)
                if np.isnan(dosages[i]) and min(call) >= 0:
                    dosages[i] = call.count(allele)
                haploid[i] |= len(call) == 1 and call[0] >= 0
                if len(call) > 2:
                    dosages[i] = np.nan
            if not (dosages[haploid] > 1.01).any():
                dosages[haploid] *= 2
            r2 = quality[allele - 1] if isinstance(quality, tuple) else quality
            yield record.CHROM, record.POS, record.REF, alt, record.FILTERS, r2, dosages, haploid


def reason(contig, quality, dosages, haploid, filters):
    """Why a variant is dropped, or None."""
    known = ~np.isnan(dosages)
    called, diploid = dosages[known], dosages[known & ~haploid]
    if filters.min_r2 and np.float32(quality) < np.float32(filters.min_r2):
        return "low imputation quality"
    if (abs(called - 1) > 1.02).any():
        return "dosage outside 0 to 2"
    if not len(called) or (~known).mean() > filters.max_missing + 1e-12:
        return "too many missing"
    if np.ptp(called) == 0:
        return "monomorphic"
    af = called.mean() / 2
    if min(af, 1 - af) < filters.maf - 1e-7:
        return "low MAF"
    with_alt, with_ref = (called >= 0.5).sum(), (called <= 1.5).sum()
    carriers = min(with_alt, with_ref) if af == 0.5 else with_alt if af < 0.5 else with_ref
    if carriers < (20 if filters.min_carriers is None else filters.min_carriers):
        return "too few carriers"
    if contig in ("X", "Y", "MT") and not haploid.any():
        return None
    refs, alts = int((diploid < 0.5).sum()), int((diploid > 1.5).sum())
    if filters.hwe and hwe_p(refs, len(diploid) - refs - alts, alts) < filters.hwe:
        return "Hardy-Weinberg"
    return None


def read(path, filters, columns=slice(None)):
    """The dosages that pass, by (contig, position, REF, ALT); the positions dropped, by reason."""
    passed, dropped = {}, {}
    for *key, flags, quality, dosages, haploid in rows(path, filters.dosage_field):
        dosages = dosages[columns]
        if key[1] == 0:
            continue
        why = reason(key[0], quality, dosages, haploid[columns], filters)
        why = "spanning deletion" if key[3] == "*" else why
        why = "failed FILTER" if set(flags) - {"PASS", "GENOTYPED", "GENOTYPED_ONLY"} else why
        if why:
            dropped.setdefault(why, []).append(key[1])
        else:
            passed[tuple(key)] = np.where(np.isnan(dosages), np.nanmean(dosages), dosages)
    return passed, {why: sorted(positions) for why, positions in dropped.items()}

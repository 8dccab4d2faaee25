"""Sorted cells as a second measurement of the bulk cohort's cell-type effects.

    b_seq_k / factor ~ N(beta_k, se_seq_k^2 / factor^2 + excess_k)

The factor, between the two platforms, and each type's excess variance are estimated on the
leads. A type, a pair or the whole source counts for nothing where it contradicts the bulk.

Donors who are a share f of the bulk cohort tie the sorted cells' errors to that of the bulk's mean
effect, by a correlation of at most r = sqrt(f). Two errors so tied vary less, in every direction,
than independent ones with 1 + r times the variance, so they are combined as such.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import chdtri

MIN_AGREEMENT = 3.0
"""The z score that the two sources' covariance must reach."""
MAX_MISFIT = 0.4
"""The share of a type's squared effects that its sorted cells may fail to explain."""
CONTRADICTION_P = 1e-4


@dataclass(frozen=True)
class Platform:
    factor: float
    """Sorted cells' effects over the bulk's; NaN if no type is used."""
    agreement: float
    leads: np.ndarray
    """Per type, as are the rest: the leads with an estimate in sorted cells."""
    used: np.ndarray
    excess: np.ndarray

    def combine(
        self,
        beta: np.ndarray,
        covariance: np.ndarray,
        b_seq: np.ndarray,
        se_seq: np.ndarray,
        overlap: float = 0.0,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Effects and covariances given both sources. `overlap` is f above."""
        measured = self.used & np.isfinite(b_seq + se_seq + beta)
        pairs = np.flatnonzero(measured.any(axis=1))
        measured, v = measured[pairs], covariance[pairs]
        tie = np.sqrt(overlap)
        if tie:
            # The mean effect's variance is 1 / 1'V^-1 1, and its error is common to all types.
            v = v + tie / np.linalg.pinv(v, hermitian=True).sum(axis=(1, 2), keepdims=True)
        sd = np.sqrt((1 + tie) * (se_seq[pairs] / self.factor) ** 2 + self.excess)
        root = np.where(measured, 1 / sd, 0)
        surprise = np.where(measured, b_seq[pairs] / self.factor - beta[pairs], 0) * root
        scaled = v * root[:, None, :]
        inverse = np.linalg.inv(np.eye(len(self.used)) + root[:, :, None] * scaled)
        step = np.einsum("ijk,ik->ij", inverse, surprise)
        limits = chdtri(np.arange(1, len(self.used) + 1), CONTRADICTION_P)
        agrees = (step * surprise).sum(axis=1) <= limits[measured.sum(axis=1) - 1]

        beta, covariance = beta.copy(), covariance.copy()
        pairs, scaled = pairs[agrees], scaled[agrees]
        beta[pairs] += np.einsum("ijk,ik->ij", scaled, step[agrees])
        covariance[pairs] = v[agrees] - scaled @ inverse[agrees] @ scaled.mT
        return beta, covariance

    def describe(self) -> dict[str, Any]:
        """For a record. Lists follow the cell types."""
        measured, used = np.count_nonzero(self.leads), np.count_nonzero(self.used)
        if used:
            summary = (
                f"Sorted cells count in {used} of their {measured} types; their effects are "
                f"{self.factor:.2f} times the bulk's (platform factor)."
            )
        elif measured:
            summary = (
                "Sorted cells count for nothing here, because their effects were not shown to "
                f"agree with the bulk's on {self.leads.max():,} leads."
            )
        else:
            summary = "The priors have no donors' data for any lead, so they inform HBI alone."
        return {
            "platform_factor": self.factor if used else None,
            "agreement_z": self.agreement,
            "leads": self.leads.tolist(),
            "used": self.used.tolist(),
            "excess_sd": np.sqrt(self.excess).tolist(),
            "summary": summary,
        }


def estimate_platform(
    beta: np.ndarray, covariance: np.ndarray, b_seq: np.ndarray, se_seq: np.ndarray
) -> Platform:
    """From the leads: (leads, types) estimates in like units, with NaN in b_seq for none."""
    variance = np.einsum("ikk->ik", covariance)
    measured = np.isfinite(b_seq + se_seq + beta) & (variance > 0)
    beta, b_seq, se_seq = (np.where(measured, x, 0) for x in (beta, b_seq, se_seq))
    variance = np.where(measured, variance, 1)
    leads = measured.sum(axis=0)
    used, agreement = leads > 0, 0.0
    while used.any():
        v = (measured & used) / variance
        products = (v * b_seq * beta).sum(axis=1)
        # Signs are arbitrary unless the sources agree, whatever the products' tails.
        agreement = float(products.sum() / max(np.linalg.norm(products), 1e-300))
        signal = float((v * (b_seq**2 - se_seq**2)).sum())
        if agreement < MIN_AGREEMENT or signal <= 0:
            break
        factor = signal / products.sum()
        noise = variance + (se_seq / factor) ** 2
        weights = measured / noise**2
        weights /= np.maximum(weights.sum(axis=0), 1e-300)
        terms = weights * ((b_seq / factor - beta) ** 2 - noise)
        excess = np.maximum(terms.sum(axis=0), 0)
        size = np.maximum((weights * (beta**2 - variance)).sum(axis=0), 1e-300)
        beyond_chance = excess > 2 * np.sqrt((weights**2 * 2 * noise**2).sum(axis=0))
        misfit = np.where(used & beyond_chance, excess / np.maximum(size, excess / 1e3), 0)
        if misfit.max() <= MAX_MISFIT:
            return Platform(float(factor), agreement, leads, used, excess * used)
        used[misfit.argmax()] = False
    return Platform(np.nan, agreement, leads, np.zeros_like(used), np.zeros(len(used)))

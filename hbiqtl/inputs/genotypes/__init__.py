"""Genotypes from VCF, BCF and PLINK files.

`inspect_genotypes` reads the heads, `build_index` prepares files that have no index, and
`open_genotypes` gives filtered dosages by region.

Each format (`vcf`, `bcf`, `plink`) finds its records by position and decodes a batch of them into
`Calls`. From there the way is the same: `ploidy`, then `filters`, then `Variants`.
"""

from hbiqtl.inputs.genotypes.files import GenotypeFiles, build_index, inspect_genotypes
from hbiqtl.inputs.genotypes.reader import Genotypes, open_genotypes
from hbiqtl.inputs.genotypes.sites import SiteBatch, iter_sites
from hbiqtl.inputs.genotypes.variants import Variants

__all__ = [
    "GenotypeFiles",
    "Genotypes",
    "SiteBatch",
    "Variants",
    "build_index",
    "inspect_genotypes",
    "iter_sites",
    "open_genotypes",
]

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tests.support import hbiqtl, refusal


def table(folder, kind):
    return pd.read_parquet(folder / f"enrichment_{kind}.parquet")


def random_bed(places, path, names, count, longest):
    """Unsorted, overlapping intervals, many of which begin or end exactly at a tested position."""
    random = np.random.default_rng(len(names))
    rows = places.sample(count, random_state=1, replace=True)
    bed = pd.DataFrame({"chrom": rows.chrom.to_numpy(), "start": rows.pos.to_numpy()})
    bed["start"] -= random.choice([0, 1, 700], count)
    bed["end"] = bed.start + random.choice([1, 700, longest], count)
    bed["name"] = random.choice(names, count)
    bed.assign(chrom=bed.chrom.str.removeprefix("chr")).to_csv(
        path, sep="\t", header=False, index=False
    )
    return bed


def gaps(places, bed):
    """(units, intervals): 0 inside, else the distance; infinite on another chromosome."""
    pos = places.pos.to_numpy()[:, None]
    gap = np.maximum(np.maximum(bed.start.to_numpy() + 1 - pos, pos - bed.end.to_numpy()), 0)
    return np.where(places.chrom.to_numpy()[:, None] == bed.chrom.to_numpy(), gap, np.inf)


def hits_of(calls, cell_type):
    return (
        calls[calls.cell_type != "bulk"]
        if cell_type == "any"
        else calls[calls.cell_type == cell_type]
    )


def test_annotation_counts(study, run, published, tmp_path):
    bed = random_bed(study.variants, tmp_path / "states.bed", ["1_Tss", "2_Enh/weak"], 150, 40_000)
    hbiqtl("enrich", run, "--annotation", f"s={tmp_path / 'states.bed'}", "--calls=published")
    found = table(run, "annotations")
    assert found.cell_type.unique().tolist() == [*study.types, "any", "bulk"]
    for row in found.itertuples():
        inside = (gaps(study.variants, bed[bed.name == row.annotation[2:]]) == 0).any(axis=1)
        own = hits_of(published, row.cell_type)
        hit = study.variants.variant_id.isin(own.variant_id)
        cells = np.bincount(2 * ~inside + ~hit)
        assert [row.hits_inside, row.others_inside, row.hits_outside, row.others_outside] == [
            *cells
        ]
        assert row.p_fisher == pytest.approx(stats.fisher_exact(cells.reshape(2, 2)).pvalue)
        own = own.assign(rank=-own.evidence.round(7), far=own.distance.abs())
        leads = own.sort_values(["rank", "far", "pos"]).drop_duplicates("cpg_id").variant_id
        assert row.leads == len(leads)
        assert row.leads_inside == leads.isin(study.variants.variant_id[inside]).sum()


def test_gene_sets_through_nearest_genes(study, run, published, tmp_path):
    genes = [f"G{i}" for i in range(150)]
    bed = random_bed(study.variants, tmp_path / "genes.bed", genes, 120, 30_001)
    sets = {"first": genes[:40], "every third": genes[::3], "unknown": ["X"]}
    lines = (
        f"{name}\tabout\t" + "\t".join(members).lower() + "\t\r\n" for name, members in sets.items()
    )
    (tmp_path / "sets.gmt").write_text("".join(lines))
    hbiqtl(
        "enrich",
        run,
        "--genes",
        tmp_path / "genes.bed",
        "--gene-sets",
        tmp_path / "sets.gmt",
        "--calls=published",
    )
    gap = gaps(study.variants, bed)
    nearest = (gap == gap.min(axis=1, keepdims=True)) & np.isfinite(gap)
    # A variant outside all genes gets one: of ties, the last name before it, else the first after.
    for row in np.flatnonzero((nearest.sum(axis=1) > 1) & (gap.min(axis=1) > 0)):
        before = nearest[row] & (bed.end < study.variants.pos[row])
        name = bed.name[before].max() if before.any() else bed.name[nearest[row]].min()
        nearest[row] &= (bed.name == name).to_numpy()
    universe = set(bed.name[nearest.any(axis=0)])
    found = table(run, "gene_sets")
    assert set(found.gene_set) == {"first", "every third"}
    for row in found.itertuples():
        hit = study.variants.variant_id.isin(hits_of(published, row.cell_type).variant_id)
        hit_genes, members = (
            set(bed.name[nearest[hit].any(axis=0)]),
            universe & set(sets[row.gene_set]),
        )
        assert set(row.hit_genes.split(",")) == hit_genes & members
        sizes = len(universe), len(members), len(hit_genes)
        assert (row.all_genes, row.set_genes, row.all_hits) == sizes
        assert row.p_hypergeometric == pytest.approx(stats.hypergeom.sf(row.set_hits - 1, *sizes))


def test_finds_what_was_planted(study, run, tmp_path):
    truth = pd.read_csv(study.folder / "truth.tsv", sep="\t").merge(study.variants, on="variant_id")
    bed = pd.DataFrame({"chrom": truth.chrom, "start": truth.pos - 1, "end": truth.pos})
    bed.assign(name=truth.variant_id).to_csv(
        tmp_path / "peaks.bed", sep="\t", header=False, index=False
    )
    printed = hbiqtl("enrich", run, "--annotation", f"causal={tmp_path / 'peaks.bed'}")
    found = table(run, "annotations")
    assert set(found.annotation) == {"causal"} and "causal" in printed
    assert found.set_index("cell_type").significant["any"] and (found.fold > 1).all()


@pytest.fixture(scope="module")
def marker_inputs(tmp_path_factory):
    """Two sexes. The first 30 of 400 CpGs mark type A; they lie far apart, in genes M0 to M29."""
    folder, random = tmp_path_factory.mktemp("markers"), np.random.default_rng(5)
    sheet = pd.DataFrame({"cell_type": np.repeat([*"ABC"], 8), "sex": [*"FM"] * 12})
    sheet.index = [f"s{i}" for i in range(24)]
    beta = random.normal(random.uniform(0.5, 0.8, (400, 1)), 0.01, (400, 24))
    beta[:30, :8] -= 0.4
    ids = [f"cg{j}" for j in range(400)]
    pd.DataFrame(beta, ids, sheet.index).to_csv(folder / "beta.csv", index_label="probe")
    sheet.to_csv(folder / "samples.csv", index_label="sample")
    genes = [f"M{j};M{j}" if j < 30 else f"O{j // 4}" for j in range(400)]
    sites = pd.DataFrame({"probe": ids, "chr": "1", "pos": random.permutation(400) * 100_000 + 5})
    sites.assign(gene=genes).to_csv(folder / "manifest.csv", index=False)
    sites.assign(gene=genes)[["probe", "gene"]].to_csv(folder / "genes_only.csv", index=False)
    (folder / "a.bed").write_text("".join(f"chr1\t{pos - 1}\t{pos}\n" for pos in sites.pos[10:50]))
    sets = ["\t".join([stem, "", *(f"{stem}{j}" for j in range(10, 30))]) for stem in "MO"]
    (folder / "sets.gmt").write_text("\n".join(sets))
    files = ["--methylation", folder / "beta.csv", "--samples", folder / "samples.csv"]
    hbiqtl("select-models", *files, "--out", folder / "out", "--jobs=1")
    return folder


def test_marker_panels(marker_inputs):
    data, out = marker_inputs, marker_inputs / "out"
    annotation, sets = f"--annotation=a={data / 'a.bed'}", f"--gene-sets={data / 'sets.gmt'}"
    assert "--positions" in refusal("enrich", out, annotation)
    hbiqtl("enrich", out, annotation, "--positions", data / "manifest.csv")
    found = table(out, "annotations").query("model == 'A'")
    assert sorted(found.group) == ["F", "M", "common"] and found.significant.all()
    assert (
        found[["hits_inside", "others_inside", "hits_outside"]].to_numpy().tolist()
        == [[20, 20, 10]] * 3
    )
    assert found.leads_expected.tolist() == pytest.approx([3] * 3)
    for genes in ("manifest.csv", "genes_only.csv"):
        hbiqtl("enrich", out, sets, "--genes", data / genes, "--overwrite")
        found = table(out, "gene_sets").query("model == 'A' and group == 'common'")
        assert found.set_hits.tolist() == [20, 0] and found.significant.tolist() == [True, False]
        assert found.leads_expected.tolist() == pytest.approx([20 * 0.075, 80 * 0.075])


def test_mistakes_are_named(study, run, tmp_path):
    genes, sets = study.folder / "genes.bed", study.folder / "gene_sets.gmt"
    (tmp_path / "z.bed").write_text("chrZ\t1\t9\n")
    (tmp_path / "entrez.gmt").write_text("set\t\t7157\t672\n")
    assert "none of the chromosomes" in refusal(
        "enrich", run, f"--annotation=z={tmp_path / 'z.bed'}"
    )
    assert "fourth column" in refusal(
        "enrich", run, "--genes", tmp_path / "z.bed", "--gene-sets", sets
    )
    assert "'672'" in refusal(
        "enrich", run, "--genes", genes, "--gene-sets", tmp_path / "entrez.gmt"
    )
    assert "go together" in refusal("enrich", run, "--gene-sets", sets)
    assert "not a folder from" in refusal("enrich", tmp_path, f"--annotation=g={genes}")


def test_a_gtf_gives_the_same_gene_sets_as_a_bed(study, run, tmp_path):
    rows = [row.split("\t") for row in (study.folder / "genes.bed").read_text().splitlines()]
    records = (
        f'{c}\tH\tgene\t{int(a) + 1}\t{b}\t.\t+\t.\tgene_name "{n}";\n' for c, a, b, n in rows
    )
    (tmp_path / "genes.gtf").write_text("".join(records))
    sets, found = study.folder / "gene_sets.gmt", []
    for genes in (study.folder / "genes.bed", tmp_path / "genes.gtf"):
        hbiqtl("enrich", run, "--gene-sets", sets, "--genes", genes, "--overwrite")
        found.append(table(run, "gene_sets"))
    assert len(found[0]) and found[0].equals(found[1])

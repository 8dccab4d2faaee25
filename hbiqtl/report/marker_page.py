"""The page of a folder from `select-models`."""

from hbiqtl.report.figures.marker_results import MarkerResults
from hbiqtl.report.page import fill
from hbiqtl.settings.report import Report
from hbiqtl.store.markers import STAGE


def marker_page(results: MarkerResults, settings: Report) -> str:
    sizes, ranked = results.sizes(results.summary_group), results.ranked
    per_panel = -(-settings.top // max(int((sizes > 0).sum()), 1))
    several = [model for model, members in results.members.items() if len(members) > 1]
    return fill(
        "markers.html",
        results,
        settings,
        notes=results.notes,
        options=results.record["result_settings"],
        samples=sum(sum(group["samples"].values()) for group in results.notes["groups"].values()),
        between="sex"
        if (results.notes["group_column"] or "").lower() in ("sex", "gender")
        else "group",
        has_variants=results.panels["share_with_variant"].notna().any(),
        grouped=len(results.groups) > 1,
        panels=results.panels.loc[results.summary_group].to_dict("index"),
        total=ranked["cpg_id"].nunique(),
        in_several=ranked["cpg_id"][ranked["model"].isin(several)].nunique(),
        per_panel=per_panel,
        listed=ranked.groupby("model").head(per_panel),
        validated=results.has(STAGE, "validation"),
    )

"""Where lesions lie, for the reports: one patient's volumes by region, and a cohort's lesion frequency map."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from bidsapp.datasets.atlas_heads import reference_head
from bidsapp.imaging.masks import slices_with
from bidsapp.reports.mosaic import HEAT, Scale, mosaic
from bidsapp.reports.page import Section, Table, show
from bidsapp.workflows.contract import Cohort, Result, Study, Value
from bidsapp.workflows.stroke import CORE, FREQUENCY, IN_STANDARD_SPACE, STRUCTURES, TERRITORIES


def location_sentence(metrics: Mapping[str, Value]) -> str:
    """Empty if there is no main territory."""
    if (territory := metrics.get("main_territory")) is None:
        return ""
    count = metrics["lesion_count"]
    subject = "It lies" if count == 1 else f"Its {count} lesions lie"
    return f"{subject} mainly in the {TERRITORIES[str(territory)]} territory."


def location_section(result: Result) -> Section:
    metrics = result.metrics

    def volumes(names: Mapping[str, str], caption: str) -> Table:
        row = {title.capitalize(): show(metrics[f"core_{name}_ml"], ".1f", "mL") for name, title in names.items()}
        return Table([row], caption)

    blocks = [volumes(TERRITORIES, "The core by arterial territory"), volumes(STRUCTURES, "The core by structure")]
    regions = [
        {"Region": entry["Description"], "Volume": show(metrics[name], ".2f", "mL")}
        for name, entry in result.details.get("columns", {}).items()
        if metrics[name]
    ]
    if regions:
        blocks.append(Table(regions, "The core in your own regions, where it has any volume"))
    return Section("Location", blocks)


def with_frequency_map(study: Study, cohort: Cohort) -> Study:
    """Add a map of how many patients have their core in each voxel of standard space."""
    name = IN_STANDARD_SPACE[CORE]
    placed = [result for member in cohort.members for result in member.results if name in result.images]
    template = reference_head()
    counts = np.zeros(template.brain.shape, np.int16)
    for result in placed:
        counts += result.images[name].data
    if not counts.any():
        return study
    frequency = template.brain.with_data(counts)
    figure = mosaic(
        template.t1w,
        f"How many of the {len(placed)} scans have their core in each voxel, on the ICBM 152 template.",
        within=slices_with(template.brain, frequency),
        overlay=(frequency, Scale(0.5, counts.max(), HEAT, "scans")),
    )
    section = Section("Lesion frequency", [figure, _territory_table(placed)])
    return replace(study, page=study.page.plus(section), group_images={FREQUENCY: frequency})


def _territory_table(results: Sequence[Result]) -> Table:
    mains = [result.metrics.get("main_territory") for result in results]
    row = {title.capitalize(): mains.count(name) for name, title in TERRITORIES.items()}
    return Table([row | {"None": mains.count(None)}], "Scans by their main territory")

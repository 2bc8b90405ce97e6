"""An animal's report: its volumes over time, its clusters, and each time point's maps."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bidsapp.fate.names import ADC, BRAIN, FINAL, RISK
from bidsapp.fate.risk import risk_figure
from bidsapp.imaging.image import Image
from bidsapp.learning.model_file import Model
from bidsapp.reports.charts import GREY, chart
from bidsapp.reports.methods import with_steps
from bidsapp.reports.mosaic import SPECTRUM, Outline, Scale, mosaic
from bidsapp.reports.page import Answer, Figure, Page, Section, Table, show
from bidsapp.workflows.contract import Result
from bidsapp.workflows.rodent import (
    CBF,
    CORE,
    MINUTES,
    MISMATCH,
    TERRITORY,
    TISSUE_TYPES,
    TYPE_NAMES,
    RodentOptions,
)
from bidsapp.workflows.rodent.methods import imaging_steps, prediction_steps
from bidsapp.workflows.rodent.predict import best_predictor
from bidsapp.workflows.rodent.wording import FEATURE_LABELS, SHOWN_PER_STORED, SHOWN_RANGES, TYPE_COLOURS

SIDES = {"left": "on the left", "right": "on the right", "both": "on both sides"}
VOLUMES = {"core_mm3": "Core", "mismatch_mm3": "Mismatch", "predicted_infarct_mm3": "Predicted infarct"}
INTERVAL = ("predicted_infarct_low_mm3", "predicted_infarct_high_mm3")
NOT_ASSESSED = "Mismatch was not assessed, since there is no usable CBF"
SLICES, PANELS_PER_ROW, SCATTER_POINTS = 8, 5, 3000
ADC_SCALE, OUTSIDE_BRIGHTNESS = Scale(0, 1.3e-3), 0.2
ADC_TICKS = (0.4, 0.7, 1.0)

Images = Mapping[str, Image]


def answer(result: Result, model: Model | None) -> Answer:
    metrics, when = result.metrics, _when(result)
    is_assessed = metrics.get("mismatch_mm3") is not None
    if metrics["side"] == "none":
        headline = f"No {'lesion' if is_assessed else 'core'} found {when}"
    else:
        headline = f"Core of {show(metrics['core_mm3'], '.1f', 'mm³')} {SIDES[str(metrics['side'])]} {when}"
    shown = [name for name in VOLUMES if name != "core_mm3" and metrics.get(name) is not None]
    detail = "; ".join(f"{VOLUMES[name].lower()} {show(metrics[name], '.1f', 'mm³')}" for name in shown)
    detail += f" (90% interval {interval})" if (interval := _interval(result)) else ""
    sentences = [detail.capitalize(), "" if is_assessed else NOT_ASSESSED]
    is_calm = is_assessed and metrics["side"] == "none"
    return Answer(headline.strip(), ". ".join(filter(None, sentences)), "calm" if is_calm else "neutral")


def report(results: Sequence[Result], model: Model | None, options: RodentOptions) -> Page:
    images = [dict(result.images) for result in results]
    caption = "Volumes are in mm³."
    if any(result.metrics.get("mismatch_mm3") is None for result in results):
        caption += " Where the mismatch is n/a it was not assessed, and any of it is counted as normal."
    overview: list[str | Table | Figure] = [Table([_row(result) for result in results], caption)]
    if predicted := [_prediction_row(result) for result in results if RISK in result.images]:
        assert model
        overview.append(Table(predicted, f"The model predicts {model.description}. Volumes are in mm³."))
    if len(timed := [result for result in results if result.metrics[MINUTES] is not None]) > 1:
        overview.append(_volume_chart(timed))
    sections = [Section("Volumes", overview), Section("Tissue types", [_cluster_chart(results, images)])]
    sections += [Section(f"Maps {_when(result)}", _maps(own)) for result, own in zip(results, images, strict=True)]
    tables = [str(result.metrics["model_table"]) for result in results if RISK in result.images]
    predictors = [model.predictors[best_predictor(model.predictors, table)] for table in tables] if model else []
    return with_steps(Page(sections), [*imaging_steps(results), *prediction_steps(predictors)])


def _when(result: Result) -> str:
    if result.metrics[MINUTES] is not None:
        return f"at {result.metrics[MINUTES]:g} min"
    return f"in session {result.session}" if result.session else ""


def _row(result: Result) -> dict[str, Any]:
    metrics = result.metrics
    return {
        "Session": result.session,
        "Minutes": metrics[MINUTES],
        "Side": metrics["side"],
        **{name.capitalize(): show(metrics.get(f"{name}_mm3"), ".1f") for name in TYPE_NAMES.values()},
        "Clusters": metrics["clusters"],
        f"Healthy {FEATURE_LABELS['adc']}": show(
            SHOWN_PER_STORED["adc"] * float(metrics["healthy_adc"] or 0), ".2f"
        ),
        f"Healthy {FEATURE_LABELS['cbf']}": show(metrics.get("healthy_cbf"), ".0f"),
    }


def _prediction_row(result: Result) -> dict[str, Any]:
    return {
        "Minutes": result.metrics[MINUTES],
        "Learner": result.metrics["model_learner"],
        "Predicted infarct": show(result.metrics["predicted_infarct_mm3"], ".1f"),
        "90% interval": _interval(result),
        "Over the paper's threshold": show(result.metrics["paper_infarct_mm3"], ".1f"),
    }


def _interval(result: Result) -> str | None:
    low, high = (result.metrics.get(name) for name in INTERVAL)
    return None if low is None else f"{low:.1f} to {high:.1f}"


def _volume_chart(results: Sequence[Result]) -> Figure:
    minutes = [result.metrics[MINUTES] for result in results]
    with chart() as drawing:
        (axes,) = drawing.axes
        for (name, label), colour in zip(
            VOLUMES.items(), (TYPE_COLOURS[CORE], TYPE_COLOURS[MISMATCH], GREY), strict=True
        ):
            volumes = np.array([result.metrics.get(name) for result in results], float)
            if np.isfinite(volumes).any():
                axes.plot(minutes, volumes, "o-", color=colour, label=label)
        limits = (np.array([result.metrics.get(name) for result in results], float) for name in INTERVAL)
        axes.vlines(minutes, *limits, GREY)
        axes.set(xlabel="Minutes after onset", ylabel="Volume (mm³)", ylim=(0, None))
        axes.legend()
        return drawing.figure("Volumes over time, within the analysed slices.")


def _cluster_chart(results: Sequence[Result], images: Sequence[Images]) -> Figure:
    columns, is_uniform = min(len(results), PANELS_PER_ROW), len({CBF in maps for maps in images}) == 1
    with chart(columns, -(-len(results) // columns), row_inches=2.6, sharey=is_uniform) as drawing:
        for axes, result, maps in zip(drawing.axes, results, images, strict=False):
            _draw_clusters(axes, maps)
            # Laying out ticks and labels is most of a chart's cost.
            axes.set(xlim=SHOWN_RANGES["adc"], xticks=ADC_TICKS)
            axes.set_title(_when(result), y=1)
            if is_uniform:
                axes.yaxis.set_visible(axes.get_subplotspec().is_first_col())
        drawing.canvas.supxlabel(FEATURE_LABELS["adc"], fontsize="medium")
        for axes in drawing.axes[len(results) :]:
            axes.remove()
        figure = drawing.figure("The affected hemisphere's voxels, coloured by tissue type.")
    kinds = TYPE_NAMES.keys() - (set() if any(CBF in maps for maps in images) else {MISMATCH})
    return replace(
        figure, legend=[(name, TYPE_COLOURS[kind]) for kind, name in TYPE_NAMES.items() if kind in kinds]
    )


def _draw_clusters(axes: Any, maps: Images) -> None:
    """A scatter of ADC and CBF, or a histogram of the ADC alone."""
    inside = maps[TERRITORY].data
    adc, types = SHOWN_PER_STORED["adc"] * maps[ADC].data[inside], maps[TISSUE_TYPES].data[inside]
    for kind, colour in TYPE_COLOURS.items():
        rows = np.flatnonzero(types == kind)
        if CBF in maps:
            rows = rows[:: 1 + len(types) // SCATTER_POINTS]
            axes.plot(adc[rows], maps[CBF].data[inside][rows], ".", color=colour, markersize=1.5, rasterized=True)
        else:
            axes.stairs(*np.histogram(adc[rows], 50, SHOWN_RANGES["adc"]), color=colour, fill=True, alpha=0.7)
    axes.set(
        **({"ylabel": FEATURE_LABELS["cbf"], "ylim": SHOWN_RANGES["cbf"]} if CBF in maps else {"ylabel": "Voxels"})
    )


def _maps(maps: Images) -> list[Figure]:
    types, layout = maps[TISSUE_TYPES], slice_layout(maps[BRAIN])
    kinds = (MISMATCH, CORE) if CBF in maps else (CORE,)
    outlines = [
        Outline(types.with_data(types.data == kind), TYPE_NAMES[kind], TYPE_COLOURS[kind]) for kind in kinds
    ]
    brain = Outline(maps[BRAIN], "brain", "#ffd000")
    adc = dimmed_adc(maps)
    figures = [
        mosaic(
            adc, "ADC, from 0 to 1.3×10⁻³ mm²/s; dimmed outside the brain.", outlines=[brain, *outlines], **layout
        )
    ]
    if CBF in maps:
        flow: dict[str, Any] = layout | {"scale": Scale(0, 200, ("#000000", *SPECTRUM), FEATURE_LABELS["cbf"])}
        figures.append(mosaic(maps[CBF], "CBF.", **flow))
    if RISK in maps:
        figures.append(risk_figure(adc, maps, maps.get(FINAL), "Risk of infarction, over the ADC.", **layout))
    return figures


def dimmed_adc(maps: Images) -> Image:
    """Muscle and noise would outshine the brain, but must show that the mask has missed nothing."""
    return maps[ADC].with_data(maps[ADC].data * np.where(maps[BRAIN].data, 1, OUTSIDE_BRIGHTNESS))


def slice_layout(brain: Image) -> dict[str, Any]:
    """How to draw an ADC map: one row of slices, or two if there are many."""
    count = SLICES if brain.shape[brain.slice_axis] < 2 * SLICES else 2 * SLICES
    return {"within": brain, "scale": ADC_SCALE, "count": count, "columns": SLICES}

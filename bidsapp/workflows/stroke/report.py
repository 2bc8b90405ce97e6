"""A patient's report: the answer, then the pictures that let a reader check it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bidsapp.fate.names import ADC, BRAIN, FINAL, INFARCT, RISK
from bidsapp.fate.risk import OUTCOME_COLOUR, risk_figure
from bidsapp.imaging.image import Image, volume_ml
from bidsapp.imaging.masks import slices_with
from bidsapp.imaging.midline import Midline
from bidsapp.learning.model_file import Model
from bidsapp.reports.mosaic import GREYS, HEAT, SPECTRUM, Outline, Scale, mosaic
from bidsapp.reports.page import Answer, Figure, Page, Section, Table, join_pages, show
from bidsapp.workflows import stroke
from bidsapp.workflows.contract import Result, Value
from bidsapp.workflows.stroke import FEATURES, PERFUSION_MAPS, StrokeOptions, lesions, methods
from bidsapp.workflows.stroke.location_report import location_section, location_sentence
from bidsapp.workflows.stroke.predict import UNCALIBRATED, infarct_predictor, is_calibrated

OUTLINES = {
    stroke.HYPOPERFUSION: ("hypoperfusion", "#39ff14"),
    stroke.CORE: ("core", "#ff3df5"),
    FINAL: ("final infarct", OUTCOME_COLOUR),
    BRAIN: ("brain", "#ffd000"),
    stroke.WHITE_MATTER: ("normal white matter", "#56b4e9"),
    stroke.ARTERIES: ("arterial input", "#ff2020"),
}
LESIONS = (stroke.HYPOPERFUSION, stroke.CORE)
HEADLINES = {"left": "Left-sided lesion", "right": "Right-sided lesion", "both": "Lesions on both sides"}
LABELS = {
    "adc": "ADC",
    "dwi": "DWI",
    "t2": "T2",
    "cbf": "CBF",
    "cbv": "CBV",
    "mtt": "MTT",
    "tmax": "Tmax",
    "ttp": "TTP",
}


def answer(result: Result, model: Model | None) -> Answer:
    metrics, target = result.metrics, result.metrics.get("target_mismatch")
    volumes = {"Core": "core_ml", "Hypoperfusion": "hypoperfusion_ml", "Mismatch": "mismatch_ml"}
    figures = [(label, show(metrics[name], ".1f", "mL")) for label, name in volumes.items() if name in metrics]
    sentences = [
        ", ".join(f"{label.lower()} {value}" for label, value in figures).replace("core", "Core", 1) + "."
    ]
    if sentence := location_sentence(metrics):
        sentences.append(sentence)
    elif _has_only_specks(metrics):
        sentences.append("The core is too small or doubtful to tell from an artefact.")
    if "hypoperfusion_ml" in metrics:
        sentences.append(_profile(result))
    elif result.qc != "fail":
        sentences.append("Hypoperfusion and mismatch were not assessed: there is no perfusion time map.")
    if target is not None:
        figures.append(("Core under ADC 620", show(metrics["adc_below_620_ml"], ".1f", "mL")))
    if model and metrics.get("predicted_infarct_ml") is not None:
        sentence, figure = _prediction(result, model)
        sentences, figures = [*sentences, sentence], [*figures, figure]
    is_urgent = target or result.details.get("diffuse") or result.details.get("haematoma")
    return Answer(_headline(result), " ".join(sentences), "alert" if is_urgent else "neutral", figures)


def report(results: list[Result], model: Model | None, options: StrokeOptions) -> Page:
    pages = {
        f"Session {result.session}" if len(results) > 1 else "": Page(_sections(result, model))
        for result in results
    }
    has_prediction = any(RISK in result.images for result in results)
    return Page(join_pages(pages).sections, *methods.describe(results, has_prediction))


def background(images: Mapping[str, Image]) -> Image:
    return images[stroke.TRACE if stroke.TRACE in images else ADC]


def outlines(images: Mapping[str, Image], *names: str) -> list[Outline]:
    return [Outline(images[name], *OUTLINES[name]) for name in names if name in images]


def perfusion_figure(result: Result, images: Mapping[str, Image], name: str, **layout: Any) -> Figure:
    """Scales follow normal white matter, since ready maps have their own units and offsets."""
    image, tissue = images[FEATURES[name]], images[stroke.TISSUE].data & images[stroke.COVERAGE].data
    normal = result.details.get("normal", {}).get(name, float(np.median(image.data[tissue])))
    if name in stroke.TIME_MAPS:
        low = 0 if name == "tmax" else round(normal - 4)
        scale = Scale(low, low + 16, SPECTRUM, f"{LABELS[name]} (s)")
    else:
        unit = {"cbf": " (mL/100 g/min)", "cbv": " (mL/100 g)"}[name] if "curves" in result.details else ""
        scale = Scale(0, float(f"{4 * normal:.2g}"), SPECTRUM, LABELS[name] + unit)
    shown = image.with_data(np.where(tissue, np.maximum(image.data, scale.low + 1e-3), 2 * scale.low - scale.high))
    defaults: dict[str, Any] = {"within": images[BRAIN], "count": 6, "outlines": outlines(images, stroke.CORE)}
    return mosaic(background(images), f"{LABELS[name]} in tissue.", overlay=(shown, scale), **defaults | layout)


def _headline(result: Result) -> str:
    metrics = result.metrics
    if result.details.get("diffuse"):
        finding = "Diffuse fall in ADC"
    elif metrics["side"] in HEADLINES:
        finding = HEADLINES[str(metrics["side"])]
    elif result.qc == "fail" or result.details.get("haematoma"):
        finding = "No core found"
    else:
        finding = "No definite acute infarct" if _has_only_specks(metrics) else "No acute lesion found"
    if metrics.get("target_mismatch"):
        finding += ", target mismatch"
    if result.details.get("haematoma"):
        finding += "; possible haematoma"
    return finding


def _has_only_specks(metrics: Mapping[str, Value]) -> bool:
    return bool(metrics["core_ml"]) and metrics.get("lesion_count") == 0


def _sections(result: Result, model: Model | None) -> list[Section]:
    images, curves = dict(result.images), result.details.get("curves")
    sections = [_lesions(result, images)]
    if result.metrics["core_ml"] and "to_standard" in result.details:
        sections.append(location_section(result))
    if model and RISK in images:
        sections.append(_predicted_infarct(result, images, model))
    if maps := [perfusion_figure(result, images, name) for name in PERFUSION_MAPS if FEATURES[name] in images]:
        sections.append(Section("Perfusion", maps))
    if curves:
        sections.append(_arterial_input(images, curves))
    if FINAL in images:
        sections.append(_follow_up(images))
    return [*sections, _anatomy(result, images)]


def _profile(result: Result) -> str:
    """The DEFUSE 3 verdict with the core that it used, or why there is none."""
    target, core_ml = result.metrics["target_mismatch"], result.metrics["adc_below_620_ml"]
    if target is None:
        lacking = "an ADC at about b = 1000" if core_ml is None else result.details[stroke.VERDICT_NEEDS]
        return f"The DEFUSE 3 imaging profile was not assessed: it needs {lacking}."
    verdict = "met" if target else "not met"
    return f"The DEFUSE 3 imaging profile is {verdict}, with the trial's core (ADC under 620) of {core_ml:.1f} mL."


def _profile_table(metrics: Mapping[str, Value]) -> Table:
    criteria = [
        ("Core under ADC 620", "adc_below_620_ml", ".1f", "mL", f"under {lesions.MAX_CORE_ML} mL"),
        (
            "Hypoperfusion less that core",
            "defuse_mismatch_ml",
            ".1f",
            "mL",
            f"{lesions.MIN_MISMATCH_ML} mL or more",
        ),
        (
            "Hypoperfusion over that core",
            "defuse_mismatch_ratio",
            ".2f",
            "",
            f"{lesions.MIN_MISMATCH_RATIO} or more",
        ),
    ]
    rows = [
        {"Criterion": label, "Measured": show(metrics.get(name), pattern, unit), "Required": limit}
        for label, name, pattern, unit, limit in criteria
    ]
    return Table(rows, "The DEFUSE 3 imaging profile")


def _prediction(result: Result, model: Model) -> tuple[str, tuple[str, str]]:
    """As a sentence, and as a figure for the head of the report."""
    ml, low, high = (result.metrics[f"predicted_infarct{end}_ml"] for end in ("", "_low", "_high"))
    if not is_calibrated(model):
        return f"Predicted infarct {ml:.1f} mL (uncalibrated).", (
            "Predicted infarct (uncalibrated)",
            f"{ml:.1f} mL",
        )
    digits = ".0f" if float(ml or 0) >= 10 else ".1f"
    volume, interval = f"{ml:{digits}} mL", f"{low:{digits}} to {high:{digits}}"
    return (
        f"Expected infarct {volume} (90% interval {interval} mL).",
        ("Expected infarct (90% interval)", f"{volume} ({interval})"),
    )


def _predicted_infarct(result: Result, images: Mapping[str, Image], model: Model) -> Section:
    predictor = infarct_predictor(model)
    label, volume = _prediction(result, model)[1]
    row = {
        label: volume,
        "Predicted mask": show(volume_ml(images[INFARCT]), ".1f", "mL"),
        "The paper's model at 50%": show(result.metrics["paper_infarct_ml"], ".1f", "mL"),
        "Learner": predictor.fit.kind,
        "Covariates": ", ".join(f"{name} {result.cells.get(name, 'n/a')}" for name in model.table_columns)
        or "none",
    }
    caption = (
        "The calibrated risk of infarction, whose sum is the expected volume. "
        f"The predicted mask takes risks of {show(predictor.threshold, '.0%')} or more."
        if is_calibrated(model)
        else f"The risk of infarction. The model was {UNCALIBRATED}."
    )
    within = slices_with(images[BRAIN], *(images[name] for name in (INFARCT, FINAL, *LESIONS) if name in images))
    figure = risk_figure(background(images), images, images.get(FINAL), caption, within=within)
    return Section("Predicted infarct", [Table([row]), figure])


def _lesions(result: Result, images: Mapping[str, Image]) -> Section:
    metrics, drawn = result.metrics, outlines(images, *LESIONS)
    within = slices_with(images[BRAIN], *(each.mask for each in drawn))
    row = {
        "Core under ADC 620": show(metrics.get("adc_below_620_ml"), ".1f", "mL"),
        "Hypoperfusion over the whole core": show(metrics.get("mismatch_ratio"), ".2f"),
        "Hypoperfusion rule": metrics.get("hypoperfusion_rule"),
        "Hypoperfusion intensity ratio": show(metrics.get("hypoperfusion_intensity_ratio"), ".2f"),
        "Perfusion coverage": show(metrics.get("perfusion_coverage"), ".0%"),
        "Masks given": metrics["mask_source"],
    }
    blocks: list[Table | Figure] = [Table([row])]
    if metrics.get("target_mismatch") is not None:
        blocks.append(_profile_table(metrics))
    if stroke.TRACE in images:
        blocks.append(mosaic(images[stroke.TRACE], "The diffusion-weighted image.", within=within, outlines=drawn))
    if ADC in images:
        scale = Scale(0, 2e-3, GREYS, "ADC (mm^2/s)")
        inside = images[ADC].with_data(images[ADC].data * images[BRAIN].data)
        blocks.append(mosaic(inside, "The ADC.", within=within, outlines=drawn, scale=scale))
    if stroke.CORE_PROBABILITY in images:
        overlay = images[stroke.CORE_PROBABILITY], Scale(0.1, 1, HEAT, "probability")
        caption = "The network's probability of core, which also shows what was too doubtful to count."
        blocks.append(mosaic(background(images), caption, within=within, overlay=overlay))
    return Section("Lesions", blocks)


def _arterial_input(images: Mapping[str, Image], curves: Mapping[str, Any]) -> Section:
    from bidsapp.reports.charts import GREY, RED, chart  # Matplotlib is slow to import, and only this needs it

    origin = "the user's mask" if curves["given"] else "cluster analysis"
    with chart(columns=2, row_inches=2.6) as drawn:
        left, right = drawn.axes
        gain = max(round(max(curves["aif"]) / max(curves["mean"]) / 2), 1)
        left.plot(curves["times_s"], curves["aif"], ".-", color=RED, label="arterial input")
        left.plot(curves["times_s"], np.multiply(curves["mean"], gain), color=GREY, label=f"brain mean × {gain}")
        left.axvline(curves["arrival_s"], color=GREY, linestyle=":", label="end of the baseline")
        left.set(xlabel="time (s)", ylabel=curves["unit"])
        left.legend()
        right.plot(curves["times_s"], curves["displacement_mm"])
        right.set(
            xlabel="time (s)", ylabel="head motion (mm)", ylim=(0, max(2, 1.1 * max(curves["displacement_mm"])))
        )
        curve = drawn.figure(
            f"The arterial input, from {curves['voxels']} voxels by {origin}, and the motion corrected."
        )
    within, drawn_on = slices_with(images[BRAIN], images[stroke.ARTERIES]), outlines(images, stroke.ARTERIES)
    place = mosaic(background(images), "Where it was measured.", within=within, outlines=drawn_on, count=6)
    return Section("Arterial input", [curve, place])


def _follow_up(images: Mapping[str, Image]) -> Section:
    if stroke.FOLLOW_UP in images:
        image, caption = (
            images[stroke.FOLLOW_UP],
            "The follow-up, aligned. The acute brain's outline should fit it.",
        )
    else:
        image, caption = background(images), "The final outline already lay on the acute grid."
    return Section(
        "Follow-up", [mosaic(image, caption, within=images[BRAIN], outlines=outlines(images, BRAIN, FINAL))]
    )


def _anatomy(result: Result, images: Mapping[str, Image]) -> Section:
    left = Midline(**result.details["midline"]).hemisphere(images[BRAIN], "left")
    drawn = [*outlines(images, BRAIN, stroke.WHITE_MATTER), Outline(left, "left hemisphere", "#ff8c42")]
    image = images[stroke.T2] if stroke.T2 in images else background(images)
    blocks: list[Table | Figure] = [
        mosaic(image, "The brain and its midline.", within=images[BRAIN], outlines=drawn)
    ]
    if normal := result.details.get("normal"):
        blocks.append(Table([{LABELS[name]: value for name, value in normal.items()}], "Normal white matter"))
    return Section("Brain and normal white matter", blocks)

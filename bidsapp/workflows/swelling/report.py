"""A participant's page: the answer, the pictures that let a doctor check it, and the numbers."""

from collections.abc import Sequence

import numpy as np

from bidsapp.learning.model_file import Model
from bidsapp.reports.methods import steps_of_scans, with_steps
from bidsapp.reports.mosaic import HEAT, Outline, Scale, mosaic
from bidsapp.reports.page import Answer, Figure, Page, Section, Table, show
from bidsapp.workflows.contract import Result
from bidsapp.workflows.swelling import BRAIN, CORRECTED, LESIONS, SULCI, VENTRICLES, WORKFLOW, SwellingOptions
from bidsapp.workflows.swelling.change_report import change_section, with_change
from bidsapp.workflows.swelling.methods import imaging_steps
from bidsapp.workflows.swelling.predict import outcome_columns
from bidsapp.workflows.swelling.scale import scale_figure
from bidsapp.workflows.swelling.select import CONTRASTS
from bidsapp.workflows.swelling.settings import GRADE, GRADES, read_settings

BRAIN_COLOUR, VENTRICLE_COLOUR, BAND_COLOUR, LESION_COLOUR = "#ffd000", "#00c8ff", "#5f9e7a", "#ff7ad9"
SEVERE_SCORE = "On the radiologists' scale of 1 to 8, 7 or more is severe swelling, with a high risk of death."
NO_MODEL = (
    "Without a model, severity is not graded. --model builtin:tu2022 is the published model of a brain volume "
    f"score of 7 or more, and holds only for scans like its authors'. {SEVERE_SCORE}"
)


def answer(result: Result, model: Model | None) -> Answer:
    return with_change(_state(result, model), result)


def _state(result: Result, model: Model | None) -> Answer:
    """The answer for one scan by itself."""
    metrics = result.metrics
    figures = [
        ("Sulcal index", show(metrics.get("sulcal_index"), ".1f", "%")),
        ("Ventricular CSF", show(metrics.get("ventricle_ml"), ".1f", "mL")),
        ("Brain parenchymal fraction", show(metrics.get("bpf"), ".4f")),
        ("Brain in view", show(metrics.get("brain_ml"), ",.0f", "mL")),
    ]
    if model is None:
        headline = f"Sulcal index {figures[0][1]}, ventricular CSF {figures[1][1]}"
        trend = "Both fall as the brain swells."
        if metrics.get("sulcal_index") is None:
            headline = f"Ventricular CSF {figures[1][1]}"
            trend = "It falls as the brain swells. The sulci were not assessed, since that takes a usable T2w."
        detail = f"{trend} {NO_MODEL}"
        return Answer(headline, detail, figures=[*_hemispheres(result), *figures[2:]])
    probability, low, high, call = map(metrics.get, outcome_columns(model.outcome))
    if not isinstance(probability, float):
        return Answer("No probability", f"The model of {model.description} does not apply here.", figures=figures)
    if GRADE in metrics:
        figures.insert(0, ("Predicted score", _grade(result, model)))
    detail = f"The probability of {model.description} is {_probability(result, model)}"
    if call is None:
        detail += ". This model makes no call."
    else:
        threshold = result.details["threshold"]
        is_unsure = isinstance(low, float) and isinstance(high, float) and low < threshold <= high
        detail += f"; the model's threshold is {_percent(threshold)}"
        detail += ", which lies within that interval." if is_unsure else "."
    if (read_settings(model).severe_score or 0) >= 7:
        detail += f" {SEVERE_SCORE}"
    if model.simulated:
        detail += " The model was trained on simulated data."
    if call is None:
        return Answer(f"Probability {_percent(probability)}", detail, figures=figures)
    if read_settings(model).outcome_column:  # neutral, since a user's outcome may be good news or bad
        side = "above" if call else "below"
        headline = f"Probability of {model.description}: {_percent(probability)}, {side} the threshold"
        return Answer(headline, detail, figures=figures)
    if call:
        return Answer("Severe swelling", detail, "alert", figures)
    if probability >= 0.5:  # the threshold favours specificity, and must not read as reassurance
        return Answer("Borderline: under the threshold, but probably severe", detail, "alert", figures)
    if is_unsure:
        return Answer("Uncertain: probably no severe swelling", detail, figures=figures)
    return Answer("No severe swelling", detail, "calm", figures)


def report(results: Sequence[Result], model: Model | None, options: SwellingOptions) -> Page:
    passed = [result for result in results if result.qc != "fail"]
    predictions = {
        result.identity["session_id"]: _probability(result, model)
        for result in passed
        if model and f"p_{model.outcome}" in result.metrics
    }
    sections = [section for result in passed if (section := change_section(result, predictions))]
    for result in results:
        prefix = f"Session {result.session}: " if len(results) > 1 else ""
        sections += [Section(prefix + title, blocks) for title, blocks in _pictures(result).items()]
    if passed and model:
        sections += _model_sections(passed, model)
    if passed:
        sections.append(Section("Measurements", [_measurements(passed)]))
    steps = steps_of_scans([imaging_steps(result, options.segmenter) for result in results])
    return with_steps(Page(sections), steps)


def _hemispheres(result: Result) -> list[tuple[str, str]]:
    if result.metrics.get("sulcal_index") is None:
        return []
    left, right = (show(result.metrics.get(f"sulcal_index_{side}"), ".1f", "%") for side in ("left", "right"))
    return [("Sulcal index, left and right", f"{left} and {right}")]


def _model_sections(results: Sequence[Result], model: Model) -> list[Section]:
    settings = read_settings(model)
    if not settings.cohort:
        return []
    from bidsapp.workflows.swelling import figures  # matplotlib is slow to import

    sections = []
    if graded := [result for result in results if GRADE in result.metrics]:
        caption = "The probability of each grade, from the ordinal model."
        if unknown := sorted(set(GRADES) - set(_known_grades(model))):
            caption += f" No training case had a score of {' or '.join(map(str, unknown))}, so it gives none."
        if settings.learner != "ordinal":
            caption += " The answer above is the logistic model's, so the severe grades need not add up to it."
        sections.append(Section("The brain volume score", [figures.grade_probabilities(graded, caption)]))
    return [*sections, Section("Against the training cohort", [figures.against_cohort(results, model)])]


def _known_grades(model: Model) -> list[int]:
    return next(iter(read_settings(model).graders.values())).known_grades


def _grade(result: Result, model: Model) -> str:
    """The ends of the training cohort's scores stand for all that lies beyond them."""
    grade, known = result.metrics[GRADE], _known_grades(model)
    beyond = " or less" if GRADES[0] < known[0] == grade else " or more" if GRADES[-1] > known[-1] == grade else ""
    return f"{grade}{beyond} of {GRADES[-1]}"


def _probability(result: Result, model: Model) -> str:
    value, *ends = (result.metrics.get(name) for name in outcome_columns(model.outcome)[:3])
    shown = [_percent(each) for each in (value, *ends) if isinstance(each, float)]
    return f"{shown[0]} (95% interval: {shown[1]} to {shown[2]})" if len(shown) == 3 else shown[0]


def _pictures(result: Result) -> dict[str, list[Figure]]:
    images = result.images
    (contrast, scan), *others = [
        (name, images[CORRECTED[name]]) for name in CONTRASTS if CORRECTED[name] in images
    ]
    brain = images.get(BRAIN)
    if brain is None:
        return {"The scan": [mosaic(scan, f"All that the {contrast} covers.", columns=4)]}
    outlines = [Outline(brain, "Brain", BRAIN_COLOUR)]
    if VENTRICLES in images:
        outlines.append(Outline(images[VENTRICLES], "Ventricular CSF", VENTRICLE_COLOUR))
    if LESIONS in images:
        outlines.append(Outline(images[LESIONS], "Bright, and not counted as CSF", LESION_COLOUR))
    caption = f"The {contrast}. The brain's outline should run between cortex and skull."
    masks = [mosaic(scan, caption, within=brain, outlines=outlines)]
    for name, other in others:
        caption = f"The {name}, aligned to the {contrast}. The same outlines should fit it."
        masks.append(mosaic(other, caption, within=brain, outlines=outlines, count=6))
    pictures = {"Masks on the scan": masks}
    if isinstance(index := result.metrics.get("sulcal_index"), float) and result.details["is_myelinated"]:
        figure = scale_figure(scan, brain, np.array(result.details["to_standard"]), index)
        pictures = {"From open to effaced sulci": [figure], **pictures}
    if SULCI in images:
        sulci = images[SULCI]
        band = sulci.with_data(sulci.data > 0)
        caption = "Sulci that count towards the index, in a band of the outer cerebrum. A swollen brain shows few."
        overlay = (sulci, Scale(0.4, 1, HEAT, "how surely a sulcus"))
        outlines = [Outline(band, "The band", BAND_COLOUR)]
        pictures["Sulci"] = [
            mosaic(scan, caption, within=band, outlines=outlines, overlay=overlay, count=8, columns=4)
        ]
    return pictures


def _measurements(results: Sequence[Result]) -> Table:
    return Table(
        [
            {
                "Measure": name,
                **{
                    f"Session {result.session}" if result.session else "Value": show(
                        result.metrics.get(name), unit=entry.get("Units", "")
                    )
                    for result in results
                },
                "Meaning": entry["Description"],
            }
            for name, entry in WORKFLOW.columns.items()
        ]
    )


def _percent(probability: float) -> str:
    return "under 1%" if probability < 0.01 else "over 99%" if probability > 0.99 else f"{probability:.0%}"

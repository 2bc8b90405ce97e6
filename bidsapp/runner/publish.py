"""A participant's metrics tables and report, made from stored results."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from bidsapp.datasets.derivatives import session_folder
from bidsapp.datasets.files import write_json, write_text
from bidsapp.datasets.tables import write_table
from bidsapp.datasets.times import minutes_in_order
from bidsapp.errors import DataError
from bidsapp.learning.model_file import Model
from bidsapp.reports.page import Answer, Card, Page, Section, Table, join_pages, render
from bidsapp.runner.catalogue import CHOICE_COLUMNS, ID, NAME, REASON
from bidsapp.runner.plan import Job, PlannedCase, Run, is_in_scope, report_recipe
from bidsapp.runner.store import Manifest, Recipe, Store, StoredResult
from bidsapp.workflows import Workflow, column
from bidsapp.workflows.contract import Finding, Result, Value

COMMON_COLUMNS: dict[str, Mapping[str, Any]] = {
    "participant_id": column("The participant"),
    "session_id": column("The session"),
    "qc": column("The verdict of the automatic checks")
    | {"Levels": {"pass": "No fault found", "warn": "Read qc_notes", "fail": "Dependent metrics are n/a"}},
    "qc_notes": column("What the checks found"),
    "mask_source": column("automatic, or which masks the user gave"),
}
WITHHELD = "A check failed, so the numbers that depend on it are withheld."
SIMULATED_DATA = "These scans are simulated. No figure on this page comes from a real scan."
SIMULATED_MODEL = "The model was trained on simulated data. Its predictions say nothing about a real scan."


def metrics_row(workflow: Workflow, result: Result) -> dict[str, Value]:
    return {
        **dict.fromkeys([*COMMON_COLUMNS, *workflow.columns]),
        **result.identity,
        "qc": result.qc,
        "qc_notes": "; ".join(finding.text for finding in result.findings),
        **result.metrics,
    }


def banners(run: Run, models: Iterable[Model | None]) -> list[str]:
    return [SIMULATED_DATA] * run.simulated + [SIMULATED_MODEL] * any(each and each.simulated for each in models)


def publish_metrics(run: Run, store: Store, planned: PlannedCase, results: Sequence[Result]) -> None:
    outputs = [path for result in results for path in _metrics_paths(run, result)]
    manifest = Manifest(recipe=planned.recipes["metrics"])
    store.save(planned.name, "metrics", manifest, outputs, lambda: _write_metrics(run, results))


def publish_report(run: Run, job: Job, manifests: Sequence[Manifest]) -> Manifest:
    store = run.store(job.participant_id)
    results = _in_time_order(store.results(*manifests, cells=job.cells))
    standing = {result.stem: result for result in store.results(*map(_passed, manifests), cells=job.cells)}
    answers = [_answer(run, result, standing.get(result.stem)) for result in results]
    page = _page(run, [result for result in results if result.images])
    files = [
        {"Visit": visit.stem, "Used as": role.replace("_", " "), "File": scan.relative_path}
        for planned in job.cases
        for visit in (*planned.case.visits, *planned.case.follow_ups)
        for role, scan in visit.scans.items()
    ]
    page = page.plus(Section("Files used", [Table(files)]))
    if unused := [{"File": each.name, "Reason": run.portable(each.reason)} for each in job.unused]:
        page = page.plus(Section("Found and not used", [Table(unused)]))
    return _save_report(run, job, results, answers, page, report_recipe(run, job))


def publish_failure(run: Run, job: Job) -> Manifest:
    """For inputs that could not be chosen: say so in place of the old answers, but keep the old features."""
    store = run.store(job.participant_id)
    for name in store.cases():
        if is_in_scope(run, store.sessions(name)):
            store.discard(name, "metrics")
    failure = Result(job.participant_id, None, findings=[Finding("fail", run.portable(str(job.error)))])
    return _save_report(run, job, [failure], [Answer("No answer", WITHHELD)], Page(), Recipe())


def _in_time_order(results: Sequence[Result]) -> list[Result]:
    """As they came, where the tables do not tell."""
    try:
        order = minutes_in_order(dict(enumerate(result.cells for result in results)))
    except DataError:
        order = None
    return [results[index] for index in order or range(len(results))]


def _passed(manifest: Manifest) -> Manifest:
    passed = [each for each in manifest.results if all(finding.level != "fail" for finding in each.findings)]
    return manifest.model_copy(update={"results": passed})


def _model_used(run: Run, result: Result) -> Model | None:
    name = run.catalogue.name_used(result) if run.catalogue else None
    return run.catalogue.models[name] if run.catalogue and name is not None else None


def _answer(run: Run, result: Result, standing: Result | None) -> Answer:
    """After a failed check, what does not depend on it. `standing` holds the stages that passed, if any did."""
    answer = run.workflow.function("report", "answer")
    if result.qc != "fail":
        return answer(result, _model_used(run, result))
    if standing is None and result.metrics.get(run.workflow.sturdy_column or "") is None:
        return Answer("No answer", WITHHELD)
    known = standing or result
    is_predicted = ID in known.metrics
    partial: Answer = answer(known, _model_used(run, known) if is_predicted else None)
    lost = "There is no prediction." if standing and run.catalogue and not is_predicted else WITHHELD
    tone = "neutral" if partial.tone == "calm" else partial.tone
    return Answer(f"Partial answer. {partial.headline}", f"{partial.detail} {lost}".strip(), tone, partial.figures)


def _page(run: Run, results: Sequence[Result]) -> Page:
    """Sessions for which different models were taken are not drawn together."""
    by_model: dict[str, list[Result]] = {}
    names = [str(result.metrics[NAME]) for result in results if NAME in result.metrics] or [""]
    for result in results:
        by_model.setdefault(str(result.metrics.get(NAME, names[0])), []).append(result)
    report, models = run.workflow.function("report"), run.catalogue.models if run.catalogue else {}
    pages = {
        f"Session {', '.join(str(result.session) for result in own)}": report(own, models.get(name), run.options)
        for name, own in by_model.items()
    }
    return join_pages(pages) if len(pages) != 1 else next(iter(pages.values()))


def _save_report(
    run: Run, job: Job, results: Sequence[Result], answers: Sequence[Answer], page: Page, recipe: Recipe
) -> Manifest:
    cards = list(map(_card, results, answers))
    warnings = banners(run, [_model_used(run, result) for result in results])
    html = render(f"{job.participant_id}: {run.workflow.title}", cards, page, warnings)
    path = run.report_path(job.participant_id)
    unselected = results if job.error else []

    def write() -> None:
        write_text(path, html)
        _write_metrics(run, unselected)

    stored = [
        StoredResult(
            stem=result.stem,
            session=result.session,
            metrics=_full_row(run, result),
            findings=list(result.findings),
            details=asdict(answer),
        )
        for result, answer in zip(results, answers, strict=True)
    ]
    outputs = [path, *(each for result in unselected for each in _metrics_paths(run, result))]
    manifest = Manifest(recipe=recipe, results=stored)
    return run.store(job.participant_id).save(job.participant_id, "report", manifest, outputs, write)


def _card(result: Result, answer: Answer) -> Card:
    notes = [finding.text for finding in result.findings]
    if NAME in result.metrics:
        notes.append(f"Model {result.metrics[NAME]}: {result.metrics[REASON]}")
    return Card(answer, f"Session {result.session}" if result.session else "", result.qc, notes)


def _metrics_paths(run: Run, result: Result) -> tuple[Path, Path]:
    table = session_folder(run.out_dir, result.stem) / f"{result.stem}_desc-{run.workflow.name}_metrics.tsv"
    return table, table.with_suffix(".json")


def _write_metrics(run: Run, results: Sequence[Result]) -> None:
    for result in results:
        table, sidecar = _metrics_paths(run, result)
        write_table(table, [_full_row(run, result)])
        own = result.details.get("columns", {})
        write_json(sidecar, {**COMMON_COLUMNS, **run.workflow.columns, **own, **_model_columns(run, result)})


def _full_row(run: Run, result: Result) -> dict[str, Value]:
    columns = [*COMMON_COLUMNS, *run.workflow.columns, *_model_columns(run, result)]
    return dict.fromkeys(columns) | metrics_row(run.workflow, result)


def _model_columns(run: Run, result: Result) -> dict[str, Mapping[str, Any]]:
    """Where no model was taken, the columns of them all, so that nobody's table lacks a prediction's place."""
    if run.catalogue is None:
        return {}
    used, describe = _model_used(run, result), run.workflow.function("predict", "columns")
    columns = {
        k: v for model in ([used] if used else run.catalogue.models.values()) for k, v in describe(model).items()
    }
    columns[ID] = column("The start of a hash of the model's content")
    return columns | ({} if run.catalogue.named else CHOICE_COLUMNS)

"""A worker's side: run the stages whose stored results no longer hold, and store what they return."""

import sys
import traceback
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bidsapp.datasets.derivatives import image_path, source_uri, write_derived_image
from bidsapp.datasets.edits import sidecar_path
from bidsapp.errors import explain
from bidsapp.runner.edits import set_edits_aside
from bidsapp.runner.plan import Job, PlannedCase, Run, outdated_cases
from bidsapp.runner.publish import publish_failure, publish_metrics, publish_report
from bidsapp.runner.store import CASE_STAGES, Manifest, Recipe, Stage, Store, StoredResult
from bidsapp.runner.unstamped import stamp_masks
from bidsapp.runner.workers import spare_cpu_map
from bidsapp.workflows.contract import Context, Finding, History, Result


def process_participant(run: Run, job: Job, cpus: int) -> Manifest:
    """Bring a participant's results up to date, and return the manifest of the report."""
    store = run.store(job.participant_id)
    with store.locked():
        stamp_masks(store)
        store.discard(job.participant_id, "report")
        if run.options.overwrite:
            set_edits_aside(run.workflow, store, job.cells)
        for name in outdated_cases(run, job):
            store.discard(name, *CASE_STAGES)
        for planned in job.cases:
            _discard_outdated(run, store, planned, job)
        # A comparison reads other cases' extractions, so those all come first.
        extractions = [_update(run, store, planned, "extract", None, cpus) for planned in job.cases]
        manifests = []
        for planned, extracted in zip(job.cases, extractions, strict=True):
            manifests += _finish_case(run, store, planned, extracted, cpus)
        return publish_report(run, job, manifests)


def process_failure(run: Run, job: Job) -> Manifest:
    """For a job that could not be planned. It computes nothing, so it needs no worker."""
    with run.store(job.participant_id).locked():
        return publish_failure(run, job)


def process_outcomes(run: Run, job: Job, cpus: int) -> None:
    """For `group`: the outcomes of stored features, where a follow-up is new or has changed."""
    store = run.store(job.participant_id)
    with store.locked():
        for planned in job.cases:
            _update(run, store, planned, "outcome", store.load(planned.name, "extract"), cpus)


def _discard_outdated(run: Run, store: Store, planned: PlannedCase, job: Job) -> None:
    store.discard(planned.name, "metrics")
    if run.options.overwrite or not store.current(planned.name, "extract", planned.recipes["extract"]):
        store.discard(planned.name, *CASE_STAGES)
        # An extraction that raised is tried again under the same recipe, and may now be the one to compare with.
        for other in job.cases:
            if planned.name in dict(other.recipes.get("change", Recipe()).facts.get("earlier", ())):
                store.discard(other.name, "change")
    store.discard(planned.name, *(stage for stage in CASE_STAGES if stage not in planned.recipes))


def _finish_case(run: Run, store: Store, planned: PlannedCase, extracted: Manifest, cpus: int) -> list[Manifest]:
    later: list[Stage] = [stage for stage in planned.recipes if stage not in ("extract", "metrics")]
    manifests = [extracted, *(_update(run, store, planned, stage, extracted, cpus) for stage in later)]
    publish_metrics(run, store, planned, store.results(*manifests))
    return manifests


def _update(
    run: Run, store: Store, planned: PlannedCase, stage: Stage, extracted: Manifest | None, cpus: int
) -> Manifest:
    if stored := store.current(planned.name, stage, planned.recipes[stage]):
        return stored
    if run.options.verbose:
        print(f"{planned.name}: {stage}", file=sys.stderr)
    store.discard(planned.name, stage)
    usable = [result for result in store.results(extracted, cells=planned.cells) if result.qc != "fail"]
    seed = zlib.crc32(store.participant_id.encode())
    context = Context(run.options, seed, spare_cpu_map(cpus))
    results, raised = _attempt(run, planned, lambda: _compute(run, store, stage, planned, usable, context))
    return _save(run, store, planned, stage, results, raised, context.map)


def _compute(
    run: Run, store: Store, stage: Stage, planned: PlannedCase, usable: list[Result], context: Context[Any]
) -> list[Result]:
    if stage == "extract":
        return run.workflow.function(stage)(planned.case, context)
    if not usable:
        return []
    if stage == "predict" and run.catalogue:
        return run.catalogue.predict(usable, run.options)
    if stage == "change":
        return [run.workflow.function(stage)(usable[0], _history(store, planned.recipes[stage]))]
    return run.workflow.function(stage)(planned.case, usable, context)


def _history(store: Store, recipe: Recipe) -> History:
    for name, minutes in recipe.facts.get("earlier", ()):
        for result in store.results(store.load(name, "extract")):
            if result.qc != "fail":
                return History(result, minutes)
    return History(unordered=recipe.facts.get("unordered"))


def _attempt(run: Run, planned: PlannedCase, stage: Callable[[], list[Result]]) -> tuple[list[Result], bool]:
    """A stage's results; or, if it raises, results that fail with the reason."""
    try:
        return stage(), False
    except Exception as error:
        if run.options.verbose:
            traceback.print_exc()
        failure = [Finding("fail", explain(error))]
        return [Result(visit.stem, visit.session, findings=failure) for visit in planned.case.visits], True


def _save(
    run: Run,
    store: Store,
    planned: PlannedCase,
    stage: Stage,
    results: Sequence[Result],
    raised: bool,
    map: Callable[..., Iterable[Any]],
) -> Manifest:
    visits = {visit.stem: visit for visit in planned.case.visits}
    images = {result.stem: result.images for result in results}
    paths = {
        (result.stem, name): store.place_for(image_path(run.out_dir, result.stem, name))
        for result in results
        for name in result.images
    }

    def write_one(path: Path, key: tuple[str, str]) -> None:
        stem, name = key
        used = [visits[stem], *(planned.case.follow_ups if stage == "outcome" else ())]
        sources = [source_uri(scan, run.links) for each in used for scan in each.scans.values()]
        like = next(iter(visits[stem].scans.values())).path
        scan_hash = planned.recipes["extract"].scan_hash(stem)
        write_derived_image(path, images[stem][name], like, sources, run.workflow.images[name], scan_hash)

    def stored(result: Result) -> StoredResult:
        findings = [*result.findings, *(planned.findings.get(result.stem, ()) if stage == "extract" else ())]
        return StoredResult(
            stem=result.stem,
            session=result.session,
            metrics={name: np.asarray(value).item() for name, value in result.metrics.items()},
            images={name: paths[result.stem, name].relative_to(run.out_dir).as_posix() for name in result.images},
            findings=[replace(each, text=run.portable(each.text)) for each in findings],
            details=dict(result.details),
        )

    given = [
        source_uri(scan, run.links) for scan in planned.case.scans if scan.origin == "given" and not scan.is_edited
    ]
    manifest = Manifest(
        recipe=planned.recipes[stage], given=given, raised=raised, results=[stored(r) for r in results]
    )
    outputs = [*paths.values(), *(sidecar_path(path) for path in paths.values())]
    return store.save(planned.name, stage, manifest, outputs, lambda: list(map(write_one, paths.values(), paths)))

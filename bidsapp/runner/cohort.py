"""Gathering stored results for `group`: only finished ones, of unchanged inputs, made in one way."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from bidsapp.datasets.derivatives import source_uri, split_uri
from bidsapp.datasets.index import Dataset, Participant
from bidsapp.errors import BrainriskError, DataError
from bidsapp.learning.model_file import METHOD
from bidsapp.runner.duplicates import find_duplicates
from bidsapp.runner.edits import edit_hashes, find_edits
from bidsapp.runner.guards import withheld_files
from bidsapp.runner.plan import (
    READING_VERSION,
    Job,
    PlannedCase,
    Run,
    file_hash,
    is_in_scope,
    outcome_recipe,
    select_cases,
    visits_recipe,
)
from bidsapp.runner.publish import metrics_row
from bidsapp.runner.stages import process_outcomes
from bidsapp.runner.store import Manifest, Recipe, Stage, Store
from bidsapp.runner.timeline import change_recipes, stored_extractions
from bidsapp.runner.workers import run_in_workers
from bidsapp.workflows.contract import Case, Member, Value

FINGERPRINT_LENGTH = 10


@dataclass
class Gathered:
    # The results that passed their checks. A participant has an entry for each of their cases.
    cases: list[Member] = field(default_factory=list)
    # Everyone's metrics, failed visits included.
    rows: list[dict[str, Value]] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    # Doubts about the cohort, for every study's answer.
    notes: list[str] = field(default_factory=list)
    # By stem, the start of the hash of a visit's first scan.
    fingerprints: dict[str, str] = field(default_factory=dict)
    definitions: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class _Stored:
    participant: Participant
    extracts: Mapping[str, Manifest]
    outcomes: Mapping[str, PlannedCase]
    # The cases whose stored outcome is from a --derivatives folder that this run lacks.
    given_outcomes: Collection[str]
    predictions: Mapping[str, Manifest]
    changes: Mapping[str, Manifest | None]


def gather(run: Run, dataset: Dataset, labels: Sequence[str]) -> Gathered:
    gathered, everyone = Gathered(), []
    for label in labels:
        try:
            everyone.append(_find_stored(run, dataset, dataset.participant(label), gathered.left_out))
        except BrainriskError as error:
            gathered.left_out[f"sub-{label}"] = str(error)
    extracts = {name: each for stored in everyone for name, each in stored.extracts.items() if not each.raised}
    gathered.definitions = _shared_definitions(run, extracts)
    if not run.options.dry_run:
        gathered.left_out |= _update_outcomes(run, everyone)
    with_predictions = _are_alike(each for stored in everyone for each in stored.predictions.values())
    for stored in everyone:
        _add(run, stored, gathered, with_predictions)
    _leave_out_duplicates(gathered, extracts.values())
    return gathered


def by_participant(cases: Sequence[Member]) -> list[Member]:
    members: dict[str, Member] = {}
    for case in cases:
        earlier = members.get(case.participant.id, Member(case.participant, []))
        members[case.participant.id] = Member(case.participant, [*earlier.results, *case.results])
    return list(members.values())


def _find_stored(run: Run, dataset: Dataset, participant: Participant, left_out: dict[str, str]) -> _Stored:
    store = run.store(participant.id)
    cases = {name: each.case for name, each in select_cases(run, dataset, participant).items()}
    extracts = {}
    for name in store.cases():
        if not is_in_scope(run, store.sessions(name)):
            continue
        if reason := _why_outdated(run, store, name, cases.get(name)):
            left_out[name] = f"{reason}; run the participant level again"
        elif manifest := store.read(name, "extract"):
            extracts[name] = manifest
    done = {result.session for manifest in extracts.values() for result in manifest.results}
    for name, case in cases.items():
        if not done & {visit.session for visit in case.visits}:
            left_out.setdefault(name, "no results yet; run the participant level first")
    # An outline that was given with --derivatives does not give way to one that this run finds without them.
    given_outcomes = {
        name: outcome
        for name, each in extracts.items()
        if (outcome := _later_stage(store, name, "outcome", each)) and any(withheld_files(run, dataset, outcome))
    }
    outcomes = {
        name: PlannedCase(name, case, _outcome_recipes(run, case, extracts[name].recipe))
        for name, case in cases.items()
        if name in extracts and case.follow_ups and name not in given_outcomes
    }
    predictions = {
        name: prediction
        for name, each in extracts.items()
        if (prediction := _later_stage(store, name, "predict", each)) and _has_same_cells(participant, prediction)
    }
    changes = _current_changes(run, participant, extracts)
    return _Stored(participant, extracts, outcomes, given_outcomes.keys(), predictions, changes)


def _current_changes(
    run: Run, participant: Participant, extracts: Mapping[str, Manifest]
) -> dict[str, Manifest | None]:
    """The stored comparisons whose visits and times are still the same."""
    store = run.store(participant.id)
    if not run.workflow.compares_visits or not extracts or len(store.cases()) < 2:
        return {}
    extractions = stored_extractions(store, next(iter(extracts.values())).recipe)
    return {
        name: store.current(name, "change", each)
        for name, each in change_recipes(participant, extractions).items()
    }


def _why_outdated(run: Run, store: Store, name: str, case: Case | None) -> str | None:
    """Why a case's stored extraction cannot be used, if it cannot."""
    manifest = store.read(name, "extract")
    if manifest:
        recipe = manifest.recipe
        if recipe.reading != READING_VERSION or recipe.definitions.get(METHOD) != str(run.workflow.method_version):
            return "its results are from another release of brainrisk"
        if edit_hashes(find_edits(run.workflow, store, recipe.facts)) != recipe.edits:
            return "a mask has been edited since it was measured, and the edit will be kept"
        if store.load(name, "extract") and _is_unchanged(run, recipe, case):
            return None
    return "its results are unfinished, or its inputs have changed"


def _outcome_recipes(run: Run, case: Case, extract: Recipe) -> dict[Stage, Recipe]:
    return {"extract": extract, "outcome": outcome_recipe(run, case, extract)}


def _has_same_cells(participant: Participant, prediction: Manifest) -> bool:
    return all(
        participant.cells(result.session).get(column) == text
        for result in prediction.results
        for column, text in prediction.recipe.facts.get(result.stem, {}).items()
    )


def _is_unchanged(run: Run, recipe: Recipe, case: Case | None = None) -> bool:
    """Filters and --derivatives need not be repeated for `group`, so it may select other files, or see fewer."""
    if case is not None:
        now = visits_recipe(run, case.visits)
        if now.inputs.keys() == recipe.inputs.keys():
            return now.key == Recipe(inputs=recipe.inputs, facts=recipe.facts).key
    roots = run.reachable_inputs
    uris = [(*split_uri(uri), digest) for uri, digest in recipe.inputs.items()]
    return all(file_hash(roots[link] / path) == digest for link, path, digest in uris if link in roots)


def _shared_definitions(run: Run, extracts: Mapping[str, Manifest]) -> dict[str, str]:
    settings = {name: each.recipe.definitions | each.recipe.options for name, each in extracts.items()}
    first = next(iter(settings), None)
    if first is None:
        return {}
    for name, own in settings.items():
        for key in sorted(own.keys() | settings[first].keys()):
            if own.get(key) != settings[first].get(key):
                raise DataError(
                    f"{run.out_dir}: {first} was processed with {key} {settings[first].get(key)}, but {name} "
                    f"with {own.get(key)}; run the participant level again with one set of options"
                )
    return extracts[first].recipe.definitions


def _update_outcomes(run: Run, everyone: Sequence[_Stored]) -> dict[str, str]:
    jobs = []
    for stored in everyone:
        store = run.store(stored.participant.id)
        due = [p for p in stored.outcomes.values() if not store.current(p.name, "outcome", p.recipes["outcome"])]
        jobs += [Job(stored.participant.id, due)] if due else []
    done = run_in_workers(partial(process_outcomes, run), jobs, run.cpus, run.options.work_dir, "outcomes")
    return {job.participant_id: str(error) for job, error in done if isinstance(error, Exception)}


def _add(run: Run, stored: _Stored, gathered: Gathered, with_predictions: bool) -> None:
    store = run.store(stored.participant.id)
    for name, extract in stored.extracts.items():
        outcome, usable = _outcome(run, stored, name), []
        for stem in extract.recipe.facts:
            gathered.fingerprints[stem] = extract.recipe.scan_hash(stem)[:FINGERPRINT_LENGTH]
        prediction = stored.predictions.get(name) if with_predictions else None
        results = store.results(extract, outcome, prediction, stored.changes.get(name))
        gathered.rows += [metrics_row(run.workflow, result) for result in results]
        cells = {result.stem: stored.participant.cells(result.session) for result in extract.results}
        for result in store.results(extract, outcome, cells=cells):
            if result.qc == "fail":
                gathered.left_out[result.stem] = result.failure
            else:
                usable.append(result)
        if usable:
            gathered.cases.append(Member(stored.participant, usable))


def _leave_out_duplicates(gathered: Gathered, extracts: Iterable[Manifest]) -> None:
    usable = {result.stem for case in gathered.cases for result in case.results}
    duplicates = find_duplicates([each.recipe for each in extracts], usable)
    gathered.left_out |= duplicates.copies
    gathered.notes += duplicates.notes
    kept = [
        (case, [each for each in case.results if each.stem not in duplicates.copies]) for case in gathered.cases
    ]
    gathered.cases = [Member(case.participant, results) for case, results in kept if results]


def _outcome(run: Run, stored: _Stored, name: str) -> Manifest | None:
    """The one that this run selects; or else a stored one whose unchanged files this run cannot see."""
    outcome = _later_stage(run.store(stored.participant.id), name, "outcome", stored.extracts[name])
    if outcome is None:
        return None
    if name in stored.outcomes:
        return outcome if outcome.recipe.key == stored.outcomes[name].recipes["outcome"].key else None
    seen = {source_uri(scan, run.links) for scan in stored.participant.scans}
    is_unseen = name in stored.given_outcomes or outcome.recipe.inputs.keys() - seen
    return outcome if is_unseen and _is_unchanged(run, outcome.recipe) else None


def _later_stage(store: Store, name: str, stage: Stage, extract: Manifest) -> Manifest | None:
    manifest = store.load(name, stage)
    return manifest if manifest and extract.recipe.key in manifest.recipe.upstream else None


def _are_alike(predictions: Iterable[Manifest]) -> bool:
    """Whether one model made them all, with the same options. Each starts from its own features."""
    return len({Recipe(options=p.recipe.options, upstream=p.recipe.upstream[1:]).key for p in predictions}) <= 1

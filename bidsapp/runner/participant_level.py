"""The participant level: plan everyone, skip the finished, and give the rest to workers."""

import sys
import traceback
from collections.abc import Iterator, Sequence
from functools import partial

from bidsapp.datasets.derivatives import create_output_folder
from bidsapp.datasets.index import LABEL, Dataset
from bidsapp.datasets.nifti import stored_axes
from bidsapp.errors import BrainriskError, InvalidBidsError, explain
from bidsapp.runner.guards import check_rerun
from bidsapp.runner.plan import Job, Run, feature_definitions, finished_report, plan_job
from bidsapp.runner.stages import process_failure, process_participant
from bidsapp.runner.store import Manifest
from bidsapp.runner.summary import Reading, Summary
from bidsapp.runner.workers import run_in_workers
from bidsapp.workflows.contract import Visit


def run_participants(run: Run, dataset: Dataset, labels: Sequence[str]) -> Summary:
    definitions = feature_definitions(run.workflow, run.options)
    if run.catalogue:
        run.catalogue.check_definitions(definitions, str(run.options.model))
    jobs = [plan_job(run, dataset, label, definitions) for label in labels]
    check_rerun(run, dataset, jobs)
    if run.options.dry_run:
        return _listing(run, jobs)
    create_output_folder(run.out_dir, dataset)
    outcomes = {job.participant_id: _without_work(run, job) for job in jobs}
    waiting = [job for job in jobs if outcomes[job.participant_id] is None]
    for count, (job, outcome) in enumerate(_work_on(run, waiting), 1):
        if isinstance(outcome, OSError) and outcome.errno:
            raise outcome  # a full or failing disk would fail everyone else too
        if run.options.verbose and isinstance(outcome, Exception):
            traceback.print_exception(outcome)
        if len(waiting) > 1 and not sys.stderr.isatty():
            print(f"{job.participant_id}: finished ({count} of {len(waiting)})", file=sys.stderr)
        outcomes[job.participant_id] = outcome
    summary = Summary(run.workflow.name)
    for participant_id, report in outcomes.items():
        if isinstance(report, Manifest):
            _add_report(summary, run, participant_id, report)
        elif report:
            summary.failures[participant_id] = explain(report)
    return summary


def _without_work(run: Run, job: Job) -> Manifest | Exception | None:
    """The outcome of a job that needs no worker."""
    if not job.error:
        return finished_report(run, job)
    # Files named after `sub-01_old` would land among those of sub-01.
    is_named_well = LABEL.fullmatch(job.participant_id.removeprefix("sub-"))
    return process_failure(run, job) if is_named_well else InvalidBidsError(job.error)


def _work_on(run: Run, jobs: Sequence[Job]) -> Iterator[tuple[Job, Manifest | Exception]]:
    work = partial(process_participant, run)
    return run_in_workers(work, jobs, run.cpus, run.options.work_dir, run.workflow.name)


def _add_report(summary: Summary, run: Run, participant_id: str, report: Manifest) -> None:
    summary.reports.append(run.report_path(participant_id))
    results = run.store(participant_id).results(report)
    for result in results:
        notes, answer = tuple(finding.text for finding in result.findings), result.details
        row = dict(result.metrics)
        summary.readings.append(Reading(result.stem, answer["headline"], answer["detail"], result.qc, notes, row))
    if reasons := [result.failure for result in results if result.qc == "fail"]:
        summary.failures[participant_id] = "; ".join(dict.fromkeys(reasons))


def _listing(run: Run, jobs: Sequence[Job]) -> Summary:
    visits = [v for job in jobs for planned in job.cases for v in (*planned.case.visits, *planned.case.follow_ups)]
    summary = Summary(run.workflow.name, failures={job.participant_id: job.error for job in jobs if job.error})
    labels = [job.participant_id.removeprefix("sub-") for job in jobs if not finished_report(run, job)]
    summary.unfinished = list(filter(LABEL.fullmatch, labels))
    summary.unused = {
        job.participant_id: {each.path: each.reason for each in job.unused} for job in jobs if job.unused
    }
    for visit in visits:
        summary.inputs.setdefault(visit.stem, {}).update({role: s.path for role, s in visit.scans.items()})
        if missing := (*visit.missing, *_unreadable(visit)):
            summary.missing[visit.stem] = missing
    return summary


def _unreadable(visit: Visit) -> Iterator[str]:
    """As far as the headers tell."""
    for role, scan in visit.scans.items():
        try:
            stored_axes(scan.path)
        except BrainriskError as error:
            yield f"a readable {role} ({error})"

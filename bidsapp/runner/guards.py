"""Checks that stop a rerun from replacing results that the user did not mean to replace."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from bidsapp.datasets.derivatives import RAW, dataset_name, recorded_source, split_uri
from bidsapp.datasets.hashes import hash_file
from bidsapp.datasets.index import Dataset
from bidsapp.errors import UsageError
from bidsapp.runner.plan import UNREADABLE, Job, Run, file_hash, is_in_scope
from bidsapp.runner.store import Manifest, Store
from bidsapp.workflows import NAMES


def check_rerun(run: Run, dataset: Dataset, jobs: Sequence[Job]) -> None:
    """Raise before anything is written, unless --overwrite is given."""
    if run.options.overwrite:
        return
    _check_dataset(run, dataset)
    for job in jobs:
        store = run.store(job.participant_id)
        for name in store.cases():
            if is_in_scope(run, store.sessions(name)):
                _check_given_files(run, dataset, job, store, name)
                _check_visits(run, dataset, job, store.read(name, "extract"))


def withheld_files(run: Run, dataset: Dataset, manifest: Manifest) -> Iterator[tuple[str, str, str]]:
    """(stem, role, URI) for each input of a stored stage from a --derivatives folder that this run lacks."""
    given = {root for root, origin in dataset.roots if origin == "given"}
    for stem, facts in manifest.recipe.facts.items():
        for role, uri in facts["roles"].items():
            link, _ = split_uri(uri)
            if manifest.given is None:  # not recorded; but these masks, and folders elsewhere, are never found
                was_given = link != RAW and (role.endswith("_mask") or link not in run.links.values())
            else:
                was_given = uri in manifest.given
            if was_given and run.known_inputs.get(link) not in given:
                yield stem, role, uri


def _check_given_files(run: Run, dataset: Dataset, job: Job, store: Store, name: str) -> None:
    """A file may give way to another of the user's, or to the same one found elsewhere."""
    visits = [visit for planned in job.cases for visit in (*planned.case.visits, *planned.case.follow_ups)]
    scans = {(visit.stem, role): scan for visit in visits for role, scan in visit.scans.items()}
    for manifest in filter(None, (store.read(name, "extract"), store.read(name, "outcome"))):
        for stem, role, uri in withheld_files(run, dataset, manifest):
            now = scans.get((stem, role))
            if now is None or (now.origin != "given" and file_hash(now.path) != manifest.recipe.inputs[uri]):
                link, path = split_uri(uri)
                raise UsageError(
                    f"{run.out_dir}: the results of {job.participant_id} were made with {path} from --derivatives "
                    f"{run.known_inputs.get(link, link)}; give that again, or --overwrite to do without it"
                )


def _check_visits(run: Run, dataset: Dataset, job: Job, extract: Manifest | None) -> None:
    """Results go with their scans, but not because this run's options pass those scans over."""
    if job.error or extract is None:
        return
    planned = {visit.stem for each in job.cases for visit in each.case.visits}
    for stem, facts in extract.recipe.facts.items():
        link, path = split_uri(next(iter(facts["roles"].values())))
        if stem not in planned and link in run.known_inputs and (run.known_inputs[link] / path).exists():
            raise UsageError(
                f"{run.out_dir}: holds results of {stem}, which this run would remove to measure "
                f"{', '.join(sorted(planned))}; choose another output folder, or give --overwrite"
            )


def _check_dataset(run: Run, dataset: Dataset) -> None:
    """A dataset is known by its scans, because it may move, and a container shows any dataset at one path."""
    source = recorded_source(run.out_dir)
    if source is None:
        return
    earlier_root, earlier_name = source
    compared = 0
    for label in dataset.labels:
        if stored := _stored_scans(run.out_dir, f"sub-{label}"):
            if _has_any(dataset, label, stored):
                return
            compared += 1
    # In the same folder, one participant whose scans were all replaced is no sign of another dataset.
    is_other = compared > (1 if earlier_root == dataset.root else 0)
    is_renamed = earlier_name not in (None, dataset_name(dataset)) and any(run.out_dir.glob("sub-*/manifests"))
    if is_other or is_renamed:
        raise UsageError(
            f"{run.out_dir}: holds the results of another dataset ({earlier_root}), with none of the scans that "
            f"are now in {dataset.root}; choose another output folder, or give --overwrite"
        )


def _stored_scans(out_dir: Path, participant_id: str) -> set[str]:
    """The hashes of the raw scans behind a participant's stored results, in any workflow."""
    stores = [Store(out_dir, workflow, participant_id) for workflow in NAMES]
    manifests = [store.read(name, "extract") for store in stores for name in store.cases()]
    inputs = [item for manifest in manifests if manifest for item in manifest.recipe.inputs.items()]
    return {digest for uri, digest in inputs if split_uri(uri)[0] == RAW} - {UNREADABLE}


def _has_any(dataset: Dataset, label: str, hashes: set[str]) -> bool:
    """Whatever this run's filters and session labels choose."""
    paths = sorted((dataset.root / f"sub-{label}").glob("**/*.nii*"))
    return any(path.is_file() and hash_file(path) in hashes for path in paths)

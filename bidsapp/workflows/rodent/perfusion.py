"""A time point's CBF on its DWI grid: the mean of its ASL runs, or a ready map."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace

import numpy as np
from scipy import ndimage

from bidsapp.datasets.asl import post_labelling_delay_s, read_m0, read_means, slice_delays_s, steady_state_obstacle
from bidsapp.datasets.index import Scan
from bidsapp.datasets.nifti import read_image
from bidsapp.datasets.sidecars import Sidecar
from bidsapp.errors import DataError
from bidsapp.imaging.asl import Labelling, compute_cbf, undo_decay
from bidsapp.imaging.grids import field_of_view, resample
from bidsapp.imaging.image import Array, Image
from bidsapp.imaging.in_plane import plane_axes, shrink
from bidsapp.imaging.rodent_scale import true_size
from bidsapp.workflows.contract import Finding, Visit
from bidsapp.workflows.rodent import EFFICIENCY_RANGE, PARTITION_RANGE, T1_RANGE_S, RodentOptions
from bidsapp.workflows.rodent.select import ASL_RUN, M0_OF, READY_CBF

PAPER_FIELD_T = (4.6, 4.8)
MIN_COVERAGE, RIM_MM = 0.95, 0.8
# The upper quartile of a living brain, in mL/100 g/min; and the limit of what is not a division by noise.
PLAUSIBLE_CBF, MAX_CBF = (15, 600), 1500
# Labelling takes a few percent from a head's signal. The highest plausible CBF would take about this share.
MAX_LABELLED_SHARE = 0.25
SUPPLY_A_MAP = "supply its CBF as a ready map, perf/*_cbf.nii.gz in mL/100 g/min, here or in --derivatives"


@dataclass(frozen=True)
class Flow:
    """`cbf` is in mL/100 g/min, or None where the analysis goes on with the ADC alone."""

    cbf: Image | None = None
    constants: dict[str, float] = field(default_factory=dict)
    findings: Sequence[Finding] = ()
    is_decay_undone: bool = False


@dataclass(frozen=True)
class _Run:
    """One file's CBF. A ready map has no constants, and one that cannot be used has no weight."""

    scan: Scan
    cbf: Image
    weight: int = 1
    constants: dict[str, float] = field(default_factory=dict)
    findings: Sequence[Finding] = ()
    is_decay_undone: bool = False
    # What to check if the values are not a living brain's.
    likely_fault: str = "its unit"


@dataclass(frozen=True)
class Perfusion:
    """A time point's runs on their own grids, and why any was not used."""

    runs: Sequence[_Run]
    findings: Sequence[Finding] = ()

    def flow(self, grid: Image, brain: Image) -> Flow:
        """`grid` has the DWI's own header, and `brain` is the part to analyse, at true size."""
        if not self.runs:
            return Flow(findings=self.findings)
        flow = _average([_place(each, grid, brain) for each in self.runs], brain)
        return replace(flow, findings=[*self.findings, *flow.findings])


def read_perfusion(visit: Visit, options: RodentOptions) -> Perfusion:
    """Quantify a visit's ASL runs. Without one that the formula fits, fall back on ready CBF."""
    quantified, ready, obstacles = [], [], []
    for role in (role for role in visit.scans if role.startswith(ASL_RUN)):
        scan, types, m0 = visit.scans[role], visit.facts[role]["types"], visit.scans.get(M0_OF + role)
        if why := steady_state_obstacle(Sidecar(scan), types, m0 is not None):
            obstacles.append(f"{scan.path.name} was not used, as {why}")
        else:
            quantified.append(_quantify(scan, types, m0, options))
        if "cbf" in types:
            ready.append((scan, types))
    if quantified:
        findings = [Finding("warn", text) for text in obstacles]
        if spare := visit.scans.get(READY_CBF):
            findings.append(Finding("pass", f"{spare.path.name} was not used, as the ASL gives the CBF"))
        return Perfusion(quantified, findings)
    if ready:
        return Perfusion([_Run(scan, read_means(scan, types)["cbf"]) for scan, types in ready])
    if READY_CBF in visit.scans:
        return Perfusion([_Run(visit.scans[READY_CBF], read_image(visit.scans[READY_CBF].path))])
    return Perfusion([], [Finding("warn", f"{text}; {SUPPLY_A_MAP}") for text in obstacles[:1]])


def _quantify(scan: Scan, types: Sequence[str], m0: Scan | None, options: RodentOptions) -> _Run:
    sidecar, findings = Sidecar(scan), list[Finding]()
    constants = _constants(sidecar, options)
    delays_s = _delays_s(sidecar, types, findings)
    findings += [Finding("pass", note) for note in sidecar.notes]
    if not (options.tissue_t1 or sidecar.text("TissueT1") or sidecar.text("MagneticFieldStrength")):
        findings.append(Finding("warn", "the ASL has no MagneticFieldStrength, and the default T1 is for 4.7 T"))
    means = read_means(scan, types)
    if {"control", "label"} <= means.keys():
        control, pairs = means["control"], types.count("label")
        difference = control.data - means["label"].data
        likely_fault = "the order of control and label in aslcontext.tsv"
    else:
        control, pairs = _unlabelled(means, m0), types.count("deltam")
        difference = means["deltam"].data
        likely_fault = "the sign of deltam, and that it is on the scale of the m0scan"
        _check_scale(difference, control.data, scan)
    label = control.data - undo_decay(difference, delays_s, constants)
    cbf = control.with_data(compute_cbf(control.data, label, constants))
    return _Run(scan, cbf, pairs, asdict(constants), findings, bool(delays_s.any()), likely_fault)


def _delays_s(sidecar: Sidecar, types: Sequence[str], findings: list[Finding]) -> Array:
    """Return the time from the labelling's end to each slice, and add to `findings` how it was used."""
    delays_s = np.array([post_labelling_delay_s(sidecar, types)])
    try:
        delays_s = delays_s + slice_delays_s(sidecar)
    except DataError as error:
        findings.append(Finding("warn", f"CBF may read low in the slices that were read last, since {error}"))
    if delays_s.any():
        findings.append(Finding("pass", f"CBF allows for the label's decay over up to {delays_s.max():.3g} s"))
    return delays_s


def _unlabelled(means: Mapping[str, Image], m0: Scan | None) -> Image:
    """Return the signal that a run's deltam was taken from, on its grid."""
    if m0 is None:
        return means["control" if "control" in means else "m0scan"]
    deltam = means["deltam"]
    signal = resample(true_size(read_m0(m0), deltam), true_size(deltam))
    return deltam.with_data(signal.data)


def _check_scale(deltam: Array, m0: Array, scan: Scan) -> None:
    """Scanners often store the difference with a gain of its own, which the sidecar does not give."""
    head = m0 > m0.mean()
    if not head.any():
        raise DataError(f"{scan.path}: its m0scan is blank, or does not overlap it")
    share = deltam[head].sum() / m0[head].sum()
    if share > MAX_LABELLED_SHARE:
        raise DataError(
            f"{scan.path}: its deltam is {share:.0%} of its m0scan, where labelling gives a few percent; "
            "store the two on one scale"
        )


def _constants(sidecar: Sidecar, options: RodentOptions) -> Labelling:
    """Flags first, then the sidecar, then the paper."""
    t1_s = options.tissue_t1 or sidecar.seconds("TissueT1", *T1_RANGE_S)
    field_t = None if t1_s else sidecar.number("MagneticFieldStrength", 0.01, 30)
    if field_t and not PAPER_FIELD_T[0] <= field_t <= PAPER_FIELD_T[1]:
        fault = "but the default T1 is for 4.7 T; give the brain's with --tissue-t1, or as TissueT1 in the sidecar"
        raise sidecar.error("MagneticFieldStrength", fault)
    partition = options.partition_coefficient or sidecar.number("PartitionCoefficient", *PARTITION_RANGE)
    efficiency = options.labeling_efficiency or sidecar.number("LabelingEfficiency", *EFFICIENCY_RANGE)
    return Labelling(
        partition or Labelling.partition_coefficient,
        t1_s or Labelling.tissue_t1_s,
        efficiency or Labelling.labeling_efficiency,
    )


def _place(run: _Run, grid: Image, brain: Image) -> _Run:
    """On the brain's grid, with its coverage, unit and size checked."""
    path, source = run.scan.path, true_size(run.cbf.with_data(np.clip(run.cbf.data, -MAX_CBF, MAX_CBF)), grid)
    if not source.data.any():
        raise DataError(f"{path}: it shows no flow at all")
    cbf = source if source.shares_grid(brain) else resample(source, brain, extend=True)
    covered = field_of_view(source, brain).data & cbf.data.any(axis=plane_axes(brain), keepdims=True)
    if (share := covered[brain.data].mean()) < MIN_COVERAGE:
        text = f"{path.name} was not used, as it covers {share:.0%} of the brain; --slices can limit the analysis"
        return replace(run, weight=0, findings=[Finding("warn", text)])
    cbf = _with_rim(cbf, brain)
    median, typical = np.percentile(cbf.data[brain.data], [50, 75])
    if not run.constants and PLAUSIBLE_CBF[0] <= 100 * typical <= PLAUSIBLE_CBF[1]:
        note = Finding("pass", "the CBF map was read in units of mL/g/min")
        return replace(run, cbf=cbf.with_data(100 * cbf.data), findings=[note])
    if not PLAUSIBLE_CBF[0] <= typical <= PLAUSIBLE_CBF[1] or median <= 0:
        raise DataError(
            f"{path}: a CBF of {median:.3g} mL/100 g/min is not a living brain's; check {run.likely_fault}"
        )
    return replace(run, cbf=cbf)


def _with_rim(cbf: Image, brain: Image) -> Image:
    """A map that was cut by a tighter mask would show a rim without flow. It gets the nearest values instead."""
    gaps = brain.data & (cbf.data == 0) & ~shrink(brain, RIM_MM).data
    if not gaps.any():
        return cbf
    nearest = ndimage.distance_transform_edt(gaps | ~brain.data, brain.spacing_mm, False, return_indices=True)
    return cbf.with_data(cbf.data[tuple(nearest)])


def _average(runs: Sequence[_Run], brain: Image) -> Flow:
    """Each run is quantified on its own, since the receiver's gain may change between them."""
    findings = list(dict.fromkeys(finding for run in runs for finding in run.findings))
    weights = [run.weight for run in runs]
    if not any(weights):
        return Flow(findings=findings)
    mean = np.average([run.cbf.data for run in runs], axis=0, weights=weights).astype(np.float32)
    used = {
        key: float(np.average([run.constants[key] for run in runs], weights=weights)) for key in runs[0].constants
    }
    return Flow(
        brain.with_data(mean * brain.data), used, findings, any(run.is_decay_undone for run in runs if run.weight)
    )

"""The stroke core and its place, with default flags: `python -m benchmarks.stroke_core [PART...]`.

BRAINRISK_LARGE_INFARCT may name the folder of Subject01 of Chin-Fu-Liu/Acute-stroke_Detection_Segmentation.
BRAINRISK_TRAINING_WORK may name the work folder of `make network`, with its networks that leave makers out.
"""

import os
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np
from threadpoolctl import threadpool_limits

import bidsapp
from benchmarks import dwi_spoiling
from benchmarks.datasets import new_dataset
from benchmarks.processes import real_data, run_parts
from bidsapp.datasets import stroke_atlas
from bidsapp.datasets.atlas_heads import reference_head
from bidsapp.datasets.files import write_text
from bidsapp.datasets.nifti import read_image, read_mask, read_series, write_image
from bidsapp.imaging.epi_mask import find_brain
from bidsapp.imaging.grids import bounding_box, crop
from bidsapp.imaging.image import Image, volume_ml
from bidsapp.imaging.lesion_inputs import normalize_scan
from bidsapp.imaging.lesion_network import predict_lesions
from bidsapp.imaging.regions import label_lesions, labels_at
from bidsapp.imaging.standard_space import register_to_template, tissue_fraction
from bidsapp.learning.metrics import dice
from bidsapp.runner.summary import Reading
from bidsapp.simulation.stroke.head import Stroke, make_head
from bidsapp.simulation.stroke.scanner import B_VALUES, View, axial_grid, scan_dwi
from training.lesion_network.sources import maker_of
from training.stroke_maps import read_published_territories, split_outlines

ISLES_CASES = ("0001", "0009")


def volunteers(folder: Path) -> None:
    """With the shipped network, which was trained on these scans, and with networks that were not."""
    networks = [stroke_atlas.LESION_NETWORK]
    if work := os.environ.get("BRAINRISK_TRAINING_WORK"):
        networks += sorted(Path(work).glob("without-*.onnx"))
    for network in networks:
        for bids in (real_data() / "volunteer", real_data() / "volunteers"):
            names = sorted(path.name for path in bids.glob("sub-*"))
            labels = [name for name in names if network == networks[0] or maker_of(name) in network.stem]
            with mock.patch.object(stroke_atlas, "LESION_NETWORK", network):  # the workers are forked
                readings = _run(bids, folder / network.stem / bids.name, labels) if labels else []
            for each in readings:
                core_ml = each.metrics["core_ml"]
                print(f"real, {network.stem}, {each.name}: {core_ml:.2f} mL, {each.answer}, {_verdict(each)}")


def strokes(folder: Path) -> None:
    bids, outlines = new_dataset(folder), {}
    for name, trace, adc, outline in _real_strokes():
        for label, images in (("", (trace, adc)), ("TraceAlone", (trace, None)), ("AdcAlone", (None, adc))):
            outlines[f"sub-{name}{label}"] = outline
            for suffix, image in zip(("trace", "ADC"), images, strict=True):
                if image:
                    write_image(bids / f"sub-{name}{label}/dwi/sub-{name}{label}_{suffix}.nii.gz", image)
    for each in _run(bids, folder / "out"):
        core = read_mask(folder / f"out/{each.name}/dwi/{each.name}_label-core_mask.nii.gz")
        outline = outlines[each.name]
        numbers, count = label_lesions(outline)
        found = np.count_nonzero(np.unique(numbers[core.data]))
        print(
            f"real, {each.name}: {volume_ml(core):.1f} mL for {volume_ml(outline):.1f}, "
            f"Dice {dice(core.data, outline.data):.3f}, {found} of {count} lesions found; "
            f"{each.answer}, {each.metrics['main_territory']}, {_verdict(each)}"
        )


def spoiling(folder: Path) -> None:
    changes = {"clean": lambda series: series} | dwi_spoiling.MILD | dwi_spoiling.HEAVY
    for name, series, b_values in _scans_to_spoil():
        bids = new_dataset(folder / name)
        for label, change in changes.items():
            write_image(bids / f"sub-{label}/dwi/sub-{label}_dwi.nii.gz", change(series))
            write_text(bids / f"sub-{label}/dwi/sub-{label}_dwi.bval", " ".join(map(str, b_values)))
        readings = {each.name.removeprefix("sub-"): each for each in _run(bids, folder / name / "out")}
        clean_ml, cells = readings["clean"].metrics["core_ml"], []
        for label in changes:
            core_ml, qc = readings[label].metrics["core_ml"], readings[label].qc
            is_unmoved = core_ml is not None and dwi_spoiling.is_unmoved(core_ml, clean_ml)
            is_right = is_unmoved or (label in dwi_spoiling.HEAVY and qc != "pass")
            volume = "n/a" if core_ml is None else f"{core_ml:.1f}"
            cells.append(f"{label} {volume} {qc}" + ("" if is_right else " WRONG"))
        print(f"{name}: {', '.join(cells)}")


def territories(folder: Path) -> None:
    published, ours = read_published_territories(real_data()), stroke_atlas.read_labels(stroke_atlas.TERRITORY_MAP)
    pairs = []
    for outline in map(read_mask, split_outlines(real_data())[1]):
        if volume_ml(outline) > 1:
            counts = [np.bincount(labels_at(outline, each, np.eye(4)), minlength=2) for each in (published, ours)]
            pairs.append([each[1:].argmax() for each in counts])
    expected, found = np.transpose(pairs)
    by_territory = [f"{np.sum(found[expected == n] == n)} of {np.sum(expected == n)}" for n in range(4)]
    print(
        f"real, {len(pairs)} held-out outlines: {np.mean(found == expected):.1%} agree ({', '.join(by_territory)})"
    )


def network_speed(folder: Path) -> None:
    for name, trace, adc, _ in _real_strokes():
        brain = find_brain(trace)
        box = bounding_box(brain, 10)
        trace, adc, brain = (crop(each, box) for each in (trace, adc, brain))
        fit = register_to_template(tissue_fraction(trace, adc, brain), brain, reference_head())
        with threadpool_limits(1):
            start = time.perf_counter()
            predict_lesions(normalize_scan(trace, adc, brain, fit.to_standard), brain, stroke_atlas.LESION_NETWORK)
        print(f"real, {name}: the network takes {time.perf_counter() - start:.2f} s on one core")


def _run(bids: Path, out: Path, labels: list[str] | None = None) -> list[Reading]:
    return bidsapp.run(bids, out, "participant", participant_label=labels, workflow="stroke").readings


def _verdict(reading: Reading) -> str:
    return "pass" if reading.qc == "pass" else f"{reading.qc} ({reading.metrics['qc_notes']})"


def _real_strokes() -> Iterator[tuple[str, Image, Image, Image]]:
    """Each one's name, trace, ADC in mm²/s and outline."""
    for case in ISLES_CASES:
        trace, adc, outline = (
            next(real_data().glob(f"isles22/**/*{case}_*_{end}.nii.gz")) for end in ("dwi", "adc", "msk")
        )
        adc = read_image(adc)
        yield f"isles{case}", read_image(trace), adc.with_data(adc.data / 1000), read_mask(outline)
    if large := os.environ.get("BRAINRISK_LARGE_INFARCT"):
        trace, b0 = (read_image(Path(large, f"Subject01_{end}.nii.gz")) for end in ("DWI", "b0"))
        adc = np.log(np.maximum(b0.data, 1) / np.maximum(trace.data, 1)) / 1000 * find_brain(trace).data
        outline = read_mask(Path(large, "Subject01_DAGMNet_CH3_Lesion_Predict.nii.gz"))
        yield "large", trace, trace.with_data(adc), outline


def _scans_to_spoil() -> Iterator[tuple[str, Image, list[float]]]:
    for name, trace, adc, _ in _real_strokes():
        yield name, trace.with_data(np.stack([trace.data * np.exp(1000 * adc.data), trace.data], -1)), [0, 1000]
    for label in ("canonPA", "philips"):
        stem = real_data() / f"volunteers/sub-{label}/dwi/sub-{label}_dwi"
        yield label, read_series(stem.with_suffix(".nii.gz")), np.loadtxt(stem.with_suffix(".bval")).tolist()
    for core_ml in (8, 60):
        rng = np.random.default_rng(core_ml)
        head = make_head(Stroke(1, core_ml, core_ml, 0, 0.6), rng)
        view = View(axial_grid(96, 24, 5), np.eye(4)).moved(8, 3, rng)
        yield f"simulated{core_ml}", scan_dwi(head, view, 0.6, rng), list(B_VALUES)


if __name__ == "__main__":
    run_parts(__doc__, volunteers, strokes, spoiling, territories, network_speed)

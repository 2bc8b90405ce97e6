"""The stroke workflow on public scans and curves: `python -m benchmarks.stroke [--nprocs N]`."""

import argparse
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd

import bidsapp
from benchmarks.datasets import new_dataset
from benchmarks.processes import real_data
from bidsapp.datasets.nifti import read_image, read_mask, write_image
from bidsapp.imaging.image import Image, volume_ml
from bidsapp.imaging.osvd import measure_perfusion
from bidsapp.reports.page import show
from bidsapp.simulation.stroke.planting import plant_infarct

PLANTED_ML = (30, 100, 200)
# By name: the ADC's and the T2 signal's ratio to normal.
PLANTED_KINDS = {"hours old": (0.6, 1.2), "early": (0.65, 1.0), "faint": (0.77, 1.0)}
PHANTOM_TR_S, PHANTOM_DELAY_FRAMES = 1.243, {"none": 0, "low": 1, "medium": 3, "high": 5}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nprocs", type=int, default=2)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        measure_curves(real_data() / "dsc-curves")
        measure_real_scans(real_data(), folder, arguments.nprocs)


def measure_curves(data: Path) -> None:
    table = pd.read_csv(data / "osipi.csv")
    curves = [
        [np.array(text.split(), float) for text in pair] for pair in zip(table.C_tis, table.C_aif, strict=True)
    ]
    found = [
        measure_perfusion(tissue[None], aif, tr_s) for (tissue, aif), tr_s in zip(curves, table.tr, strict=True)
    ]
    cbf, cbv = np.transpose([(each.cbf[0], each.cbv[0]) for each in found])
    inside = (abs(cbf - table.cbf) <= 15 + 0.1 * table.cbf) & (abs(cbv - table.cbv) <= 1 + 0.1 * table.cbv)
    print(
        f"OSIPI: {inside.sum()} of {len(table)} in tolerance, worst CBF error {abs(cbf / table.cbf - 1).max():.0%}"
    )

    def concentration(name: str, scale: float) -> np.ndarray:
        signal = nib.load(data / f"{name}.nii.gz").get_fdata()
        return -np.log(signal.reshape(-1, signal.shape[-1]) / 100) / scale

    aif, delays_s = concentration("aif", 7.0281)[0], PHANTOM_TR_S * np.array(list(PHANTOM_DELAY_FRAMES.values()))
    for flow in (20, 60):
        tissues = [concentration(f"cbf-{flow}_delay-{name}", 130.83) for name in PHANTOM_DELAY_FRAMES]
        found = [measure_perfusion(each, aif, PHANTOM_TR_S) for each in tissues]
        cbf, tmax = np.transpose([(np.median(each.cbf), np.median(each.tmax)) for each in found])
        print(
            f"delayed phantoms, CBF {flow}: CBF moves by {np.ptp(cbf) / cbf[0]:.1%} (target 10%), "
            f"Tmax misses the delay by {abs(tmax - tmax[0] - delays_s).max():.2f} s (target 1 s)"
        )


def measure_real_scans(data: Path, folder: Path, nprocs: int) -> None:
    for name in ("volunteer", "isles22/rawdata", "iknow"):
        for level in ("participant", "group"):
            bidsapp.run(data / name, folder / name, level, nprocs=nprocs)
        for row in group_table(folder / name, "metrics").itertuples():
            final = show(row.final_infarct_ml, ".1f", "mL")
            print(f"real, {name} {row.participant_id}: {row.side}, core {row.core_ml:.1f} mL, final {final}")
    isles = folder / "isles22/rawdata"
    for host in (folder / "volunteer/sub-toshiba", isles / "sub-strokecase0009"):
        measure_planted(host, folder / f"planted-{host.name}", nprocs)


def measure_planted(host: Path, folder: Path, nprocs: int) -> None:
    trace, adc = (read_image(output(host, f"desc-preproc_{name}")) for name in ("trace", "ADC"))
    own, hemispheres = read_mask(output(host, "label-core_mask")), read_image(output(host, "seg-hemisphere_dseg"))
    right, bids = hemispheres.with_data(hemispheres.data == 2), new_dataset(folder)
    for number, ratios in enumerate(PLANTED_KINDS.values()):
        for ml in PLANTED_ML:
            for suffix, image in zip(
                ("trace", "ADC"), plant_infarct(trace, adc, right, ml, *ratios), strict=False
            ):
                write_image(bids / f"sub-{number}x{ml}/dwi/sub-{number}x{ml}_{suffix}.nii.gz", image)
    bidsapp.run(bids, folder / "out", "participant", nprocs=nprocs)
    for number, kind in enumerate(PLANTED_KINDS):
        cores = [read_mask(output(folder / f"out/sub-{number}x{ml}", "label-core_mask")) for ml in PLANTED_ML]
        found = [f"{volume_ml(Image(core.data & ~own.data, core.affine)):.0f}" for core in cores]
        print(f"degraded, {PLANTED_ML} mL planted in {host.name}, {kind}: {', '.join(found)} mL (target ±15%)")


def output(folder: Path, ending: str) -> Path:
    (path,) = folder.rglob(f"*_{ending}.nii.gz")
    return path


def group_table(out: Path, name: str) -> pd.DataFrame:
    return pd.read_csv(out / f"group/stroke/{name}.tsv", sep="\t")


if __name__ == "__main__":
    main()

"""Train the lesion network and write it as ONNX. Run it again to resume."""

import argparse
import logging
from pathlib import Path

import torch
from threadpoolctl import threadpool_limits

from training.lesion_network.network import export
from training.lesion_network.sources import MAKERS, Sources
from training.lesion_network.train import Phase, average_weights, train

# Real scans come only in a short second phase. So a network that has not met a maker's scans is cheap to make.
SYNTHETIC_ROUNDS = range(130)
MIXED_ROUNDS = range(130, 155)
PEAK_LEARNING_RATE = 3e-3
MIDDLE_LEARNING_RATE = 8e-4


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m training.lesion_network", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with label-maps, soop, volunteer and volunteers")
    parser.add_argument("work", type=Path, help="a folder for checkpoints, and for the result")
    parser.add_argument("--without", nargs="+", default=[], choices=MAKERS, help="leave out these makers' scans")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    # One core learns while the other makes patients, and sums repeat exactly.
    torch.set_num_threads(1)
    threadpool_limits(1)
    torch.set_flush_denormal(True)

    work, seed = arguments.work, arguments.seed
    work.mkdir(parents=True, exist_ok=True)
    sources = Sources(arguments.data, work / "cache")
    synthetic = work / f"seed-{seed}_synthetic.pt"
    train(Phase(SYNTHETIC_ROUNDS, (PEAK_LEARNING_RATE, MIDDLE_LEARNING_RATE)), sources, seed, synthetic)

    volunteers = [each for each in sources.volunteers if each.maker not in arguments.without]
    name = "-".join(["without", *sorted(arguments.without)]) if arguments.without else "lesion_network"
    mixed = Phase(MIXED_ROUNDS, (MIDDLE_LEARNING_RATE, 0), volunteers)
    tuned = work / f"seed-{seed}_{name}.pt"
    train(mixed, sources, seed, tuned, synthetic)
    # The few volunteers are young. Halfway back, the network does better on other heads (Wortsman et al. 2022).
    export(average_weights(synthetic, tuned), work / f"{name}.onnx")


if __name__ == "__main__":
    main()

"""Every check that needs a GPU, on data made from samples/. It prints throughput and latency.

Usage: python benchmarks/models_gpu.py [--cpu] [--models NAME ...]

With --cpu it leaves out the GPU's own checks, and each paper-size model takes one step on one whole map.
"""

import argparse
import math
import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import get_args

import torch

from radioloom.errors import RadioloomError
from radioloom.models.designs import design_for
from radioloom.models.evaluation import default_device, latency_ms
from radioloom.models.loader import collate
from radioloom.models.runs import load_run
from radioloom.models.settings import ModelName, RunSettings
from radioloom.pipeline.evaluate import evaluate
from radioloom.pipeline.params import Params
from radioloom.pipeline.predict import predict
from radioloom.pipeline.scenes import build_scenes
from radioloom.pipeline.spectrum import build_spectrum
from radioloom.pipeline.trace import trace
from radioloom.pipeline.train import prepare, train
from radioloom.pipeline.workers import Workers
from radioloom.scenes.settings import City

SAMPLES = Path(__file__).parents[1] / "samples"
PARAMS = Params(
    scenes={"cell_size_m": 1},
    transmitters={"count": 8},
    spectrum={"grids": ["power_dbw"]},
    scenarios={"sky": {"emitters": SAMPLES / "paper_targets.csv", "frames": 16, "step_s": 3600}},
)
SECONDS_A_MODEL = 5


def require(passed, what):
    print(f"{'ok' if passed else 'FAILED'}: {what}", flush=True)
    if not passed:
        sys.exit(1)


def make_stores(work):
    city = City(source=SAMPLES / "helsinki.osm.pbf", tiles=8)
    build_scenes("helsinki", city, PARAMS, work / "scenes", Workers(1))
    trace(work / "scenes", work / "beam_maps", PARAMS, Workers(1))
    build_spectrum(PARAMS.scenarios["sky"], PARAMS.spectrum, work / "spectrum", seed=0, workers=Workers(1))


def first_samples(work, settings, count, device):
    task, splits = prepare([work / settings.data], PARAMS, settings)
    keys = task.keys(splits.labels("train"))[:count]
    scales = task.fit_scales(keys)
    return task, collate([task.sample(key, scales) for key in keys], device)


def check_training(work, model, steps):
    """The real loop: mixed precision, a stop and a resumption, evaluation, and the same map as on the CPU."""
    settings = RunSettings(model=model, steps=steps, loader_workers=2 * torch.cuda.is_available())
    stores, run, seen = [work / settings.data], work / model, []

    def stop_half_way(point):
        seen.append(point["step"])
        if point["step"] == steps // 2:
            signal.raise_signal(signal.SIGTERM)

    try:
        train(stores, run, PARAMS, settings, report=stop_half_way)
    except RadioloomError as error:
        require("stopped" in str(error), f"{model}: {error}")
    train(stores, run, PARAMS, settings, report=stop_half_way)
    require(seen == sorted(set(seen)) and seen[-1] == steps, f"{model} goes on after a stop")
    metrics = evaluate(run, stores, work / f"{model}.json", PARAMS)
    require(metrics["rmse"] < metrics["mean_map"]["rmse"], f"{model} beats the mean map")
    learner, maps = load_run(run).learner, []
    for device in ("cpu", default_device()):
        _, (condition, _) = first_samples(work, settings, 1, device)
        with torch.no_grad():
            maps.append(learner.to(device).predict(condition, torch.Generator().manual_seed(0)).cpu())
    require((maps[0] - maps[1]).abs().mean() < 1e-3, f"{model} predicts what it does on the CPU")


def check_paper_size(work, model):
    data = "beam_maps" if model in ("transunet", "radiownet") else "spectrum"
    settings, device = RunSettings(model=model, size="paper", data=data, inputs="paper"), default_device()
    cuda = device.type == "cuda"
    task, (condition, target) = first_samples(work, settings, settings.batch_size if cuda else 1, device)
    channels = {"inputs": condition.inputs.shape[1], "outputs": target.shape[1]}
    learner = design_for(settings, wraps=task.wraps, bounded=task.bounded, **channels).build().to(device)
    optimizer, times_s = torch.optim.AdamW(learner.parameters(), settings.learning_rate, fused=True), []
    while not times_s or (cuda and sum(times_s[1:]) < SECONDS_A_MODEL):
        start_s = time.perf_counter()
        optimizer.zero_grad()
        with torch.autocast(device.type, torch.bfloat16, enabled=cuda):
            loss = learner.loss(condition, target, settings)
        loss.backward()
        optimizer.step()
        finite = math.isfinite(loss.item() + sum(weights.sum() for weights in learner.parameters()).item())
        times_s.append(time.perf_counter() - start_s)
    millions = sum(weights.numel() for weights in learner.parameters()) / 1e6
    line = f"{model}, {millions:.2f} M parameters, steps on {tuple(target.shape)}"
    if cuda:
        one = type(condition)(*(part[:1] for part in condition))
        line += f": {len(target) * len(times_s[1:]) / sum(times_s[1:]):.1f} samples/s"
        line += f", {latency_ms(learner.eval(), one, 3):.1f} ms a prediction"
    require(finite, line)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cpu", action="store_true", help="run without a GPU")
    parser.add_argument("--models", nargs="*", choices=get_args(ModelName), default=get_args(ModelName))
    arguments, gpus, start_s = parser.parse_args(), torch.cuda.device_count(), time.monotonic()
    if arguments.cpu == bool(gpus):
        sys.exit("Set CUDA_VISIBLE_DEVICES to nothing for --cpu." if gpus else "No CUDA device. Pass --cpu.")
    print(f"{gpus} x {torch.cuda.get_device_name()}" if gpus else "CPU", "with torch", torch.__version__)
    with tempfile.TemporaryDirectory() as scratch:
        make_stores(work := Path(scratch))
        for model in ("transunet", "srflow"):
            check_training(work, model, 200 if gpus else 40)
        maps = predict(work / "transunet", next((work / "scenes").glob("*/")))
        require(math.isfinite(maps["path_gain_db"].max()), "predict")
        if gpus > 1:
            train([work / "beam_maps"], work / "two", PARAMS, RunSettings(model="unet", steps=200, devices=2))
            metrics = evaluate(work / "two", [work / "beam_maps"], work / "two.json", PARAMS)
            require(metrics["rmse"] < metrics["line_of_sight"]["rmse"], "two GPUs train")
        else:
            print("skipped: training on two GPUs")
        for model in arguments.models:
            check_paper_size(work, model)
    print(f"{time.monotonic() - start_s:.0f} s in all")


if __name__ == "__main__":
    main()

"""A rehearsal: the real network takes one step on a worker's device, before days are spent on its inputs."""

import traceback

import numpy as np
import torch
from PIL import Image

from mmtlab.engines.worker import Worker
from mmtlab.errors import InputError, RunError
from mmtlab.model.folder import Card, build_network
from mmtlab.runs.results import Rehearsal
from mmtlab.runs.run import Run
from mmtlab.stages.inputs import examples_of, job_here, pictures_of, vocabulary_of
from mmtlab.training import rehearsal
from mmtlab.vision.encoders import load_encoder
from mmtlab.vision.pictures import Pictures
from mmtlab.vision.table import FeatureTable

STAND_INS = 8  # distinct random images


def rehearse(run: Run, worker: Worker) -> Rehearsal:
    """Pre-trained models are built from their configs, with random weights, so nothing large is downloaded."""
    try:
        return _rehearse(run, worker.device)
    except (InputError, RunError, OSError, MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:  # a user's fusion, or a model that does not fit ours, may raise anything
        frames = traceback.extract_tb(error.__traceback__)
        last = [frame for frame in frames if "/torch/" not in frame.filename][-1]
        raise InputError(
            f"The network cannot take a step. {type(error).__name__}: {error} ({last.filename}, line {last.lineno})"
        ) from None


def _rehearse(run: Run, device: torch.device) -> Rehearsal:
    job, vocabulary = job_here(run), vocabulary_of(run)
    shapes = _output_shapes(job.vision.encoder, device) if run.encoder_id else {}
    gate_shapes = {}
    if job.uses_gate:
        gate_shapes = shapes if run.gate_id == run.encoder_id else _output_shapes(job.gate.encoder, device)
    pictures = _random_pictures(run, shapes[run.features.kind]) if run.encoder_id else pictures_of(run, "train")
    examples = examples_of(run, "train", vocabulary, pictures, device)
    card = Card.of(job, run.masker, pictures.real.width if pictures else None)
    network = build_network(card, vocabulary, pretrained_weights=False).to(device)
    footprint = rehearsal.rehearse(job, network, examples)
    return Rehearsal(
        device=torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU",
        parameters=footprint.parameters,
        peak_bytes=footprint.peak_bytes,
        model_bytes=footprint.model_bytes,
        checkpoint_bytes=footprint.checkpoint_bytes,
        feature_shapes={key: value for key, value in ((run.encoder_id, shapes), (run.gate_id, gate_shapes)) if key},
    )


def _output_shapes(name: str, device: torch.device) -> dict[str, tuple[int, ...]]:
    """The shape of each kind of output that the encoder gives for one image."""
    encoder = load_encoder(name, device, random_weights=True)
    with torch.inference_mode():
        pixels = encoder.pixels(Image.new("RGB", (64, 64)))[None]  # (1, 3, height, width)
        outputs = encoder.features(pixels.to(device, encoder.dtype))
    return {kind: tuple(values.shape[1:]) for kind, values in outputs.items()}


def _random_pictures(run: Run, shape: tuple[int, ...]) -> Pictures:
    rows = np.arange(len(run.corpus.splits["train"]))
    generator = torch.Generator().manual_seed(0)
    features = torch.randn(STAND_INS, *shape, generator=generator).half()  # (images, patches, width)
    real = FeatureTable.of(features, (rows % STAND_INS).tolist())
    drawn = FeatureTable.of(features, ((rows + 1) % STAND_INS).tolist())
    return Pictures(real, rows, drawn if run.job.uses_real and run.job.uses_drawn else None)

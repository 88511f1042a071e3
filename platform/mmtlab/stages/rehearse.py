"""A rehearsal: the real network takes one step on a worker's device, before days are spent on its inputs."""

import traceback

import numpy as np
import torch
from PIL import Image

from mmtlab.engines.worker import Worker
from mmtlab.errors import InputError, RunError
from mmtlab.model.card import Card
from mmtlab.model.folder import build_network
from mmtlab.runs.results import Rehearsal
from mmtlab.runs.run import Run
from mmtlab.stages.extract import Extraction, extractions
from mmtlab.stages.inputs import examples_of, job_here, pictures_of, vocabulary_of
from mmtlab.training import rehearsal
from mmtlab.vision.encoders import load_encoder
from mmtlab.vision.kinds import TEXT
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
    shapes = {each.encoder_id: _output_shapes(each, device) for each in extractions([run])}
    if run.encoder_id:
        pictures: Pictures | None = _random_pictures(run, shapes[run.encoder_id][run.features.kind])
    else:
        pictures = pictures_of(run, "train")
    examples = examples_of(run.corpus.training, vocabulary, pictures, device, trains=True)
    card = Card.of(job, run.masker, pictures.real.width if pictures else None, run.text_path)
    network = build_network(card, vocabulary, pretrained_weights=False).to(device)
    footprint = rehearsal.rehearse(job, network, examples)
    return Rehearsal(
        device=torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU",
        parameters=footprint.parameters,
        peak_bytes=footprint.peak_bytes,
        model_bytes=footprint.model_bytes,
        checkpoint_bytes=footprint.checkpoint_bytes,
        kept_bytes=footprint.kept_bytes,
        feature_shapes=shapes,
    )


def _output_shapes(extraction: Extraction, device: torch.device) -> dict[str, tuple[int, ...]]:
    """The shape of each kind of output that is wanted of the encoder, for one image or sentence."""
    encoder = load_encoder(extraction.settings.encoder, device, random_weights=True)
    outputs = encoder.images([Image.new("RGB", (64, 64))], extraction.wanted.keys() - {TEXT})
    if TEXT in extraction.wanted:
        outputs[TEXT] = encoder.texts(["a"])
    return {kind: tuple(values.shape[1:]) for kind, values in outputs.items()}


def _random_pictures(run: Run, shape: tuple[int, ...]) -> Pictures:
    rows = np.arange(len(run.corpus.splits["train"]))
    generator = torch.Generator().manual_seed(0)
    features = torch.randn(STAND_INS, *shape, generator=generator).half()  # (images, patches, width)
    real = FeatureTable.of(features, (rows % STAND_INS).tolist())
    drawn = FeatureTable.of(features, ((rows + 1) % STAND_INS).tolist())
    return Pictures(real, rows, drawn if run.job.uses_real and run.job.uses_drawn else None)

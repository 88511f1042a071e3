"""The GPU step's memory and kernels, on a fake card."""

import numpy as np
import pytest
import torch
from torch.profiler import profile

from fake_gpu import GPU, fake_gpu
from helpers import CPU, examples_of, network_of
from mmtlab.corpus.subwords import Subwords
from mmtlab.job.load import load_jobs
from mmtlab.model import image_losses
from mmtlab.model.batch import Examples, Sentences, Shape
from mmtlab.model.fusions.imco import ImCo
from mmtlab.model.network import Network
from mmtlab.model.objective import objective
from mmtlab.model.transformer import Transformer
from mmtlab.precision import has_bf16
from mmtlab.training import graphs
from mmtlab.training.loop import Trainer
from mmtlab.training.residency import place_features
from mmtlab.vision.pictures import Pictures
from mmtlab.vision.table import FeatureTable
from mmtlab.workspace import Workspace

GB = 10**9


def with_clip_features(source: list[list[int]], target: list[list[int]]) -> Examples:
    """A real and a drawn image for each row, as CLIP ViT-L/14's projected patches."""
    real, drawn = (FeatureTable.of(torch.empty(len(source), 256, 768, dtype=torch.half)) for _ in range(2))
    return Examples(Sentences(source, GPU), Sentences(target, GPU), Pictures(real, np.arange(len(source)), drawn))


def test_default_imco_on_all_of_multi30k_fits_24_gb(data, tmp_path, monkeypatch):
    monkeypatch.setattr(graphs, "WARM_UPS", 0)  # repeats cost time here, and no memory
    monkeypatch.setattr(image_losses, "SINKHORN_STEPS", 2)
    (tmp_path / "job.yaml").write_text(
        f"method: imco\ndata: {{corpus: multi30k, root: {data / 'multi30k'}, source: en, target: de}}"
    )
    (job,) = load_jobs(tmp_path / "job.yaml", [])
    folder = data / "multi30k/data/task1/tok"
    texts = [
        [(folder / f"{split}.lc.norm.tok.{language}").read_text().splitlines() for language in ("en", "de")]
        for split in ("train", "val")
    ]
    subwords = Subwords.learn(*texts[0], job.subwords.merges, job.subwords.joint)
    ids = [(subwords.encode_source(english), subwords.encode_target(german)) for english, german in texts]

    with fake_gpu(24 * GB) as card:
        with GPU:
            fusion = ImCo(ImCo.Settings(**job.fusion.model_extra), job.model, 768)
            network = Network(Transformer(job.model, subwords.sizes, True, False), fusion, 0, 0)
        train, valid = (with_clip_features(*split) for split in ids)
        trainer = Trainer(job, network, train, valid, Workspace.at(tmp_path), tmp_path / "checkpoints")
        step_peak = card.peak
        micros = [micro for update in trainer.updates.plan.epoch(0)[:3] for micro in update]
        on_their_way = [trainer.updates.examples.batch(*micro) for micro in micros]

    assert len(train.source.lengths) == 29_000 and trainer.step.bf16 and len(trainer.step.graphs.recordings) == 8
    assert on_their_way[0].images.drawn.is_cuda
    assert 4 * trainer.step.weights.nbytes + GB < step_peak < 8 * GB  # graphs that share no pool take over 20
    assert step_peak < card.peak < 24 * GB


@pytest.mark.parametrize(
    ("card_gb", "share", "step_gb", "resident"),
    [(24, 1, 7, False), (40, 1, 7, True), (40, 1, 14, False), (80, 0.5, 7, True), (80, 0.25, 7, False)],
)
def test_features_stay_on_the_card_if_they_fit_beside_the_step(card_gb, share, step_gb, resident):
    with fake_gpu(card_gb * GB) as card:
        splits = [with_clip_features([[0]] * rows, [[0]] * rows) for rows in (29_000, 1014)]
        torch.empty(step_gb * GB, dtype=torch.uint8, device=GPU)
        placed = place_features(splits, GPU, share)
    tables = [table for split in placed for table in (split.pictures.real, split.pictures.drawn)]
    assert [table.shards[0].is_cuda for table in tables] == [resident] * 4
    assert card.peak < share * card_gb * GB


def test_a_table_moves_only_its_own_rows_and_each_once():
    table = FeatureTable([torch.randn(400, 2, 3), torch.randn(50, 2, 3)], [(1, 7), *[(0, n) for n in range(300)]] * 2)
    moved = table.to(CPU)
    assert torch.equal(moved.whole(), table.whole())
    assert moved.shards[0].nbytes == table.nbytes == 301 * 2 * 3 * 4


@pytest.mark.parametrize(("major", "native"), [(7, False), (8, True)])
def test_bf16_is_the_default_only_on_a_gpu_that_has_it(monkeypatch, major, native):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: type("Card", (), {"major": major}))
    monkeypatch.setattr(torch.cuda, "_check_bf16_tensor_supported", lambda device: True)  # as a T4 emulates it
    assert has_bf16(GPU) == native


def test_sammt_has_no_batched_outer_product(small):
    """On a GPU, PyTorch gives those to Triton, which needs a C compiler."""
    (job,), meta = load_jobs(small, ["method=sammt"]), torch.device("meta")
    network, batch = network_of("sammt").to(meta), examples_of(device=meta).batch(np.arange(5), Shape(8, 10, 10))
    with profile(record_shapes=True) as trace:
        objective(network, batch, torch.ones(2, device=meta), job.loss, fixed_shapes=True)["loss"].backward()
    inner_sizes = {event.input_shapes[0][2] for event in trace.events() if event.name == "aten::bmm"}
    assert inner_sizes and 1 not in inner_sizes

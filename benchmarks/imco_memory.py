"""Default ImCo's peak memory on all of Multi30k's rows, with two images' 256 x 768 features for each."""

import psutil
import torch

from bench import Bench, Figures
from mmtlab.model.search import search
from stand_in import preset_jobs, trainer_of

SMALL_CARD = 24e9  # bytes
CUDA_CONTEXT = 1e9  # bytes that PyTorch's allocator does not count


def imco_memory(bench: Bench) -> Figures:
    """With the whole card, which takes the features too if they fit."""
    return _train_and_translate(bench, "imco-memory", gpu_share=1.0)


def imco_in_24_gb(bench: Bench) -> Figures:
    """As on a 24 GB card: the allocator refuses more. The limit lasts as long as the process."""
    return _train_and_translate(bench, "imco-in-24-gb", limit_to_a_small_card() if bench.gpu else 1.0)


def limit_to_a_small_card() -> float:
    """Returns that card's share of this one."""
    _, total = torch.cuda.mem_get_info()
    card = min(SMALL_CARD, total)
    torch.cuda.set_per_process_memory_fraction((card - CUDA_CONTEXT) / total)
    return card / total


def _train_and_translate(bench: Bench, name: str, gpu_share: float) -> Figures:
    """On CPU the peak is the resident memory at the end."""
    train = bench.pairs("train")
    (job,) = preset_jobs(["imco"], f"train.max_updates={bench.updates or 8}", *bench.overrides)
    trainer = trainer_of(job, train, bench.pairs("val"), bench.folder / name, gpu_share)
    summary = trainer.fit(lambda event: None)
    trainer.checkpoints.clear()
    valid = trainer.valid
    search([(trainer.network, valid.pictures)], valid.source, job.evaluate.beam, job.evaluate.length_penalty)
    pictures = trainer.updates.examples.pictures
    peak = torch.cuda.max_memory_reserved() + CUDA_CONTEXT if bench.gpu else psutil.Process().memory_info().rss
    return {
        "rows": len(train),
        "features_gb": pictures.nbytes / 1e9,
        "features_on_gpu": pictures.real.shards[0].is_cuda,
        "peak_gb": peak / 1e9,
        "tokens_per_second": summary.target_tokens / summary.seconds,
    }

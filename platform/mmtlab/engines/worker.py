"""One piece of work on one worker, and the one failure policy of both engines and of sweep trials."""

from __future__ import annotations

import socket
import traceback
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mmtlab.engines.resources import Slot
from mmtlab.errors import InputError, RunError, redact
from mmtlab.exhaustion import exhaustion
from mmtlab.workspace import Workspace

if TYPE_CHECKING:
    import torch

Emit = Callable[[object], None]
Failure = InputError | RunError


@dataclass(frozen=True)
class Worker:
    """What the work is given."""

    device: torch.device
    gpu_share: float  # of the card's memory; 0 on CPU
    emit: Emit  # sends a picklable event to the driver


def attempt[T](work: Callable[[Worker], T], slot: Slot, workspace: Workspace, emit: Emit, card: int = 0) -> T | Failure:
    """The result of `work`, or its failure. `card` is the worker's own among the GPUs that it sees."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(slot.cpus)
    try:
        if not (workspace.remote or workspace.root.is_dir()):
            raise not_shared(f"the workspace {workspace.root}", socket.gethostname())
        device = claim_gpu(card) if slot.gpus else torch.device("cpu")
        return work(Worker(device, slot.gpus, emit))
    except Exception as error:
        return as_failure(error)
    finally:
        torch.set_num_threads(threads)


def as_failure(error: Exception) -> Failure:
    """A new exception, because the traceback of the old one keeps the work's tensors alive."""
    if isinstance(error, Failure):
        return type(error)(*error.args)
    if exhausted := exhaustion(error):
        return exhausted
    if isinstance(error, OSError) and error.filename is not None:
        return RunError(f"{redact(error)}. What was finished is kept; mend this and run the command again.")
    trace = redact("".join(traceback.format_exception(error))).rstrip()
    return RunError(
        f"Unexpected {type(error).__name__}, from a bug in mmtlab or in a class that the job names:\n{trace}"
    )


def claim_gpu(card: int) -> torch.device:
    """Run a kernel on the card. The driver can count a GPU that this PyTorch cannot use."""
    import torch

    device = torch.device("cuda", card)
    with warnings.catch_warnings(record=True) as warned:  # PyTorch gives some causes only as warnings
        warnings.simplefilter("always")
        try:
            torch.cuda.set_device(device)
            torch.ones(1, device=device).add(1).item()
        except (RuntimeError, AssertionError, AttributeError) as error:  # the last two from a build without CUDA
            if exhaustion(error):
                raise
            causes = [str(cause).strip().partition("\n")[0] for cause in (error, *(one.message for one in warned))]
            raise RunError(
                f"The node {socket.gethostname()} was asked to work on its GPU, but PyTorch {torch.__version__} "
                f"cannot run on it: {' '.join(causes)}\nInstall an NVIDIA driver and a PyTorch build that suit the "
                "card and each other, or set train.gpus=0 to work on CPU."
            ) from None
    return device


def not_shared(what: object, node: str) -> InputError:
    return InputError(
        f"The node {node} cannot see {what}. Put the workspace on a shared folder or on s3://, "
        "and images and local models on a folder that every node mounts."
    )


class PoolMember[Item, Result]:
    """One worker of a pool. It is built on first use, so that a failure to build it comes back as an outcome."""

    def __init__(self, build: Callable[[Worker], Callable[[Item], Result]], slot: Slot, workspace: Workspace) -> None:
        self.build = build
        self.slot = slot
        self.workspace = workspace
        self.process: Callable[[Item], Result] | None = None

    def __call__(self, item: Item) -> Result | Failure:
        def work(worker: Worker) -> Result:
            if self.process is None:
                self.process = self.build(worker)
            return self.process(item)

        return attempt(work, self.slot, self.workspace, emit=lambda event: None)

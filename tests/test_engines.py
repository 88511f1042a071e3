"""Both engines on plain callables: the same results, events and failures."""

import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from mmtlab.engines.engine import Task
from mmtlab.engines.inline import InlineEngine
from mmtlab.engines.ray_engine import RayEngine
from mmtlab.engines.resources import Demand, Slot
from mmtlab.engines.worker import attempt
from mmtlab.errors import InputError, ResourceError, RunError
from mmtlab.workspace import Workspace

ONE_CORE = Demand(gpus=0, cpus=1)
TWO_WORKERS = Demand(workers=2, gpus=0, cpus=1)


def outcomes_of(engine, works, demand=ONE_CORE) -> tuple[list, list[list]]:
    """Each task's outcome, and the events that had arrived by then."""
    events: list[list] = [[] for _ in works]
    tasks = [Task(f"task {index}", work, demand) for index, work in enumerate(works)]
    ended = {
        index: (outcome, list(events[index]))
        for index, outcome in engine.execute(tasks, lambda index, event: events[index].append(event))
    }
    return [ended[index][0] for index in range(len(works))], [ended[index][1] for index in range(len(works))]


def check_the_failure_policy(engine, folder: Path) -> None:
    def raising(error):
        def work(worker):
            worker.emit("began")
            raise error

        return work

    def chatty(worker):
        for number in range(200):
            worker.emit(number)
        return str(worker.device), worker.gpu_share, torch.get_num_threads()

    expected = [
        (raising(InputError("bad row")), InputError, "bad row"),
        (raising(RunError("the loss is NaN")), RunError, "the loss is NaN"),
        (raising(ZeroDivisionError("oops")), RunError, "in work\n    raise error\nZeroDivisionError: oops"),
        (raising(torch.OutOfMemoryError("CUDA out of memory.")), ResourceError, "The GPU ran out of memory"),
        (lambda worker: torch.empty(1 << 60, dtype=torch.uint8), ResourceError, "The machine ran out of memory"),
        (lambda worker: bytearray(1 << 60), ResourceError, "The machine ran out of memory"),
        (lambda worker: (folder / "absent").read_text(), RunError, "absent'. What was finished is kept"),
    ]
    outcomes, events = outcomes_of(engine, [*(work for work, _, _ in expected), chatty])
    for outcome, (_, kind, words) in zip(outcomes, expected, strict=False):
        assert type(outcome) is kind and words in str(outcome), outcome
    assert events[:4] == [["began"]] * 4  # none was tried again
    assert outcomes[-1] == ("cpu", 0, 1) and events[-1] == list(range(200))


def check_the_pool(engine) -> None:
    def build(worker):
        built = time.monotonic()
        return lambda item: (os.getpid(), built, 12 // item["number"])

    results = list(engine.pool("divide", build, [{"number": number} for number in (1, 2, 3, 4)], ONE_CORE))
    assert sorted(quotient for _, _, quotient in results) == [3, 4, 6, 12]
    assert len({built for _, built, _ in results}) == len({process for process, _, _ in results})
    with pytest.raises(RunError, match="ZeroDivisionError"):
        list(engine.pool("divide", build, [{"number": 1}, {"number": 0}], ONE_CORE))


def test_inline(tmp_path):
    with InlineEngine(Workspace.at(tmp_path / "workspace")) as engine:
        check_the_failure_policy(engine, tmp_path)
        check_the_pool(engine)
        assert outcomes_of(engine, [lambda worker: os.getpid()], TWO_WORKERS)[0] == [os.getpid()]


def test_ray_with_one_worker_a_task(tmp_path, capsys):
    def dies(times):
        def work(worker):
            with (tmp_path / f"lives-{times}").open("a") as lives:
                lives.write("x")
            if len((tmp_path / f"lives-{times}").read_text()) <= times:
                os.kill(os.getpid(), signal.SIGKILL)
            return "survived"

        return work

    def threads(worker):
        return torch.get_num_threads()

    with RayEngine(None, Workspace.at(tmp_path / "workspace")) as engine:
        check_the_failure_policy(engine, tmp_path)
        check_the_pool(engine)  # before tasks that need every core, which a failed pool must give back
        cores = engine.admit([], []).cpus
        processes, _ = outcomes_of(engine, [lambda worker: os.getpid()] * 4 * cores)
        assert len(set(processes)) < len(processes)
        assert outcomes_of(engine, [threads], Demand(gpus=0))[0] == [min(cores, 8)]
        assert outcomes_of(engine, [threads] * cores, Demand(gpus=0))[0] == [1] * cores
        (once, always), _ = outcomes_of(engine, [dies(1), dies(9)])
        assert once == "survived"
        assert type(always) is RunError and (tmp_path / "lives-9").read_text() == "xxxx"

        capsys.readouterr()
        with RayEngine(None, engine.workspace) as joined:  # to this one, the running Ray is a static cluster
            assert not joined.local and joined.admit([Demand()], [str(tmp_path)]).cpus == cores
            with pytest.raises(InputError, match=f"at most {cores} core"):
                joined.admit([Demand(gpus=0, cpus=cores + 1)], [])
        messages = capsys.readouterr().err
        assert "waiting" not in messages and "autoscaler" not in messages  # it was known for static, not asked


def test_a_ray_that_would_leave_loopback_is_not_started(tmp_path, monkeypatch):
    import ray

    monkeypatch.setattr(ray.util, "get_node_ip_address", lambda: "192.0.2.1")  # a Ray that ignores the setting
    with pytest.raises(RunError, match="not on loopback"), RayEngine(None, Workspace.at(tmp_path)) as engine:
        engine.start()
    assert not ray.is_initialized()


@pytest.mark.slow
def test_ray_starts_a_group_again_after_a_death_but_not_after_an_exception(tmp_path):
    def work(worker):
        rank = torch.distributed.get_rank()
        if rank == 1 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        total = torch.tensor(rank + 1)
        torch.distributed.all_reduce(total)
        worker.emit(rank)
        return None if rank else total.item()

    def buggy(worker):
        if torch.distributed.get_rank() == 1:
            worker.emit("began")
            raise KeyError("oops")
        torch.distributed.barrier()

    with RayEngine(None, Workspace.at(tmp_path / "workspace")) as engine:
        (total, failure), events = outcomes_of(engine, [work, buggy], TWO_WORKERS)
    assert total == 3 and sorted(events[0]) == [0, 1]
    assert type(failure) is RunError and "KeyError: 'oops'" in str(failure) and events[1] == ["began"]


def test_a_full_disk_is_a_resource_error_whichever_library_meets_it(tmp_path):
    from safetensors.torch import save_file

    writers = [
        lambda worker: (tmp_path / "plain").write_bytes(bytes(4000)),
        lambda worker: save_file({"weight": torch.zeros(1000)}, tmp_path / "weights"),
    ]
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        outcomes = [attempt(write, Slot(1, 1, 0, 1), Workspace.at(tmp_path), print) for write in writers]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [type(outcome) for outcome in outcomes] == [ResourceError] * 2


def test_a_worker_needs_the_workspace_and_restores_the_threads(tmp_path):
    threads = torch.get_num_threads()
    slot = Slot(1, threads + 1, 0, 1)
    assert attempt(lambda worker: torch.get_num_threads(), slot, Workspace.at(tmp_path), print) == threads + 1
    unseen = attempt(lambda worker: "ran", slot, Workspace.at(tmp_path / "unmounted"), print)
    assert isinstance(unseen, InputError) and "cannot see the workspace" in str(unseen)
    assert torch.get_num_threads() == threads


def test_a_worker_that_was_given_a_gpu_never_works_on_cpu(tmp_path):
    outcome = attempt(lambda worker: worker.device.type, Slot(1, 1, 1, 1), Workspace.at(tmp_path), print)
    if torch.cuda.is_available():
        assert outcome == "cuda"
    else:
        assert type(outcome) is RunError and "cannot run on it" in str(outcome)


def test_engines_without_work_import_neither_torch_nor_ray(tmp_path):
    program = f"""
import sys
from mmtlab.engines.inline import InlineEngine
from mmtlab.engines.ray_engine import RayEngine
from mmtlab.workspace import Workspace
workspace = Workspace.at({str(tmp_path)!r})
for engine in InlineEngine(workspace), RayEngine(None, workspace):
    with engine:
        assert not [*engine.execute([], print), *engine.pool("none", print, [])]
assert not {{"torch", "ray"}} & sys.modules.keys()
RayEngine(None, workspace).admit([], [])
assert "ray" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)

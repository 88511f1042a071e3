"""Matched controls, derived from a method's own resolved job."""

from mmtlab.job.settings import Fusion, Job

CONTROLS = ("text_only", "permuted")


def control(job: Job, kind: str) -> Job:
    """`text_only` loses the image and keeps any second pass and KL; `permuted` trains on wrong images."""
    job = job.changed(method=f"{job.method}.{kind}", controls=[])
    return job.changed(fusion=Fusion()) if kind == "text_only" else job.changed(vision={"permuted": True})

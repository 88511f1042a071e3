"""Matched controls, derived from a method's own resolved job."""

from mmtlab.job.settings import Job

CONTROLS = ("text_only", "permuted")


def control(job: Job, kind: str) -> Job:
    """`text_only` keeps all that reads no image, such as a second pass and KL; `permuted` trains on wrong images."""
    job = job.changed(method=f"{job.method}.{kind}", controls=[])
    return job.changed(vision={"images": "none"} if kind == "text_only" else {"permuted": True})

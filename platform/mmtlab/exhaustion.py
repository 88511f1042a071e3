"""Tell a machine that is out of memory or disk from a fault in the input or the code."""

import errno
import os

from mmtlab.errors import ResourceError

# By their text, because PyTorch and the Rust libraries wrap these failures in general exceptions.
NO_GPU_MEMORY = ("CUDA out of memory", "CUDA error: out of memory", "CUBLAS_STATUS_ALLOC_FAILED")
NO_MEMORY = ("can't allocate memory", "std::bad_alloc", os.strerror(errno.ENOMEM))
NO_DISK = tuple(map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)))
SMALLER_BATCHES = "Lower train.batch_tokens, vision.batch or imagine.batch, or run fewer things at once."


def exhaustion(error: BaseException) -> ResourceError | None:
    """What ran out and what to do about it, or None if that is not why `error` was raised."""
    text = str(error)
    if isinstance(error, MemoryError) or any(sign in text for sign in NO_MEMORY):
        return ResourceError(f"The machine ran out of memory. {SMALLER_BATCHES}")
    if type(error).__name__ == "OutOfMemoryError" or any(sign in text for sign in NO_GPU_MEMORY):
        return ResourceError(f"The GPU ran out of memory. {SMALLER_BATCHES}")
    if any(sign in text for sign in NO_DISK):
        return ResourceError(f"{text}. What was finished is kept; make room and run the command again.")
    cause = error.__cause__ or error.__context__
    return exhaustion(cause) if cause else None

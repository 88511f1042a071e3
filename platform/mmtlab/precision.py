"""Whether a device is worth computing on in bf16."""

import torch


def has_bf16(device: torch.device) -> bool:
    """Whether the hardware multiplies bf16 itself. Emulated, as on a T4, it is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.backends.mkldnn.is_available() and bool(torch.cpu.get_capabilities().get("avx512_bf16"))

"""Choosing the arithmetic that a device is fastest in."""

import torch


def fast_dtype(device: torch.device | str) -> torch.dtype:
    """bf16 where the processor has instructions for it, fp16 on older GPUs, and otherwise fp32."""
    device = torch.device(device)
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    # torch reports this only from 2.5 on. oneDNN's own test also passes where it would have to emulate bf16.
    native = getattr(torch.cpu, "_is_avx512_bf16_supported", None)
    return torch.bfloat16 if device.type == "cpu" and native and native() else torch.float32

"""Compares `kiln run cross_entropy` on the GPU with PyTorch in float64, at a real model's size."""

import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file


def check(rows, classes, dtype, weighted=False, **options):
    logits = (3 * torch.randn(rows, classes, device="cuda")).to(dtype)
    target = torch.randint(classes, (rows,), device="cuda")
    target[::7] = -100
    weight = {"weight": torch.rand(classes, device="cuda") + 0.5} if weighted else {}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    with tempfile.TemporaryDirectory() as folder:
        given, result = Path(folder, "in.safetensors"), Path(folder, "out.safetensors")
        save_file({"logits": logits, "target": target, **weight}, given)
        command = ["kiln", "run", "cross_entropy", given, "-o", result, "--grad", "--device=cuda"]
        subprocess.run(command + flags, check=True)
        actual = load_file(result, device="cuda")

    exact = logits.double().requires_grad_()
    weight = {name: tensor.double() for name, tensor in weight.items()}
    loss = F.cross_entropy(exact, target, **weight, **options)
    (grad,) = torch.autograd.grad(loss.sum(), exact)
    torch.testing.assert_close(actual["loss"].double(), loss.detach(), rtol=1e-6, atol=1e-5)
    torch.testing.assert_close(
        actual["lse"].double(), exact.detach().logsumexp(-1), rtol=1e-6, atol=0
    )
    error = ((actual["grad_logits"] - grad).norm() / grad.norm()).item()
    rounding = ((grad.to(dtype) - grad).norm() / grad.norm()).item()
    print(f"  gradient error {error:.3e}; rounding the exact one to {dtype} gives {rounding:.3e}")
    assert error <= rounding + 1e-6


def main():
    if not torch.cuda.is_available():
        sys.exit("PyTorch sees no GPU")
    torch.manual_seed(0)
    check(8192, 128256, torch.bfloat16)
    check(300, 50257, torch.float16, weighted=True, label_smoothing=0.1, reduction="none")
    check(1000, 1000, torch.float32, weighted=True, label_smoothing=0.2)


if __name__ == "__main__":
    main()

import socket
import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

import companion

LAUNCHERS = {
    "torchrun": "torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port",
    "accelerate": "accelerate.commands.launch --multi_gpu --num_processes 2 --main_process_port",
}


@pytest.mark.parametrize(
    ("launcher", "method", "options"),
    [
        # SGD, unlike Adam, shows a gradient's scale. The signed root is left out, since its slope
        # near zero turns a difference in rounding into another trajectory within a few steps.
        ("torchrun", "lrbp", {"recipe": "paper", "normalize": "none", "rate": 0.1}),
        ("accelerate", "attention", {"tune": "last-block", "rate": 0.1}),
    ],
)
def test_two_processes_learn_what_one_does(
    weaves, weaves_folder, tmp_path, cold_cache, launcher, method, options
):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    options = options | {"backbone": "resnet18", "image_size": 64, "epochs": 3}
    options |= {"device": "cpu", "precision": "float32"}
    command = [sys.executable, "-m", *LAUNCHERS[launcher].split(), str(port), "-m", "companion"]
    command += ["fit", weaves_folder, method, "--output", tmp_path / "two.safetensors"]
    command += [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    subprocess.run(command, check=True, timeout=600)

    two = companion.load(tmp_path / "two.safetensors", "cpu", "float32")
    one = companion.fit(weaves, method, **options)
    losses = [torch.tensor(model.history["loss"]) for model in (one, two)]
    assert_close(*losses, rtol=1e-3, atol=1e-4)
    assert_close(one.test_scores(weaves), two.test_scores(weaves), rtol=2e-3, atol=2e-3)

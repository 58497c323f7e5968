"""Runs a function in several real processes, joined in a gloo group on this machine."""

import datetime
import os
import sys
import tempfile

import torch
import torch.distributed as dist


def run_in_group(function, size, *args):
    """Calls function(*args) on each rank, and raises if any of them does."""
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(_member, (size, folder, function, args), size)


def _member(rank, size, folder, function, args):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    patience = datetime.timedelta(minutes=10)
    dist.init_process_group("gloo", f"file://{folder}/store", patience, size, rank)
    function(*args)
    dist.barrier()
    # Gloo's threads can abort a process while its interpreter shuts down.
    sys.stdout.flush()
    os._exit(0)

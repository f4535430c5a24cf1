"""Gives the ranks of a case a `torch.distributed` group of their own, which nothing of an earlier case can reach."""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist

from devtest.hardware import registry
from devtest.request import Rank


def join(rank: Rank, device: str, meeting_place: Path) -> None:
    own = torch.device(registry.backends()[device].devices()[0])
    os.environ.update(RANK=str(rank.number), LOCAL_RANK=str(rank.number))
    os.environ.update(WORLD_SIZE=str(rank.world_size), LOCAL_WORLD_SIZE=str(rank.world_size))
    for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        # The machine's name need not resolve in a sandbox, and nothing outside should reach the ranks.
        os.environ.setdefault(variable, "lo")
    excepthook = sys.excepthook
    dist.init_process_group(
        dist.Backend.default_device_backend_map.get(own.type, "gloo"),
        # A file, so that parallel targets have no port to agree on.
        store=dist.FileStore(str(meeting_place / "store"), rank.world_size),  # type: ignore[attr-defined]
        rank=rank.number,
        world_size=rank.world_size,
        device_id=own if own.index is not None else None,
    )
    sys.excepthook = excepthook  # torch wraps it once more for each group.


def leave() -> None:
    """Only once every rank has finished the case: another may still be receiving."""
    if dist.is_available() and dist.is_initialized():
        dist.destroy_process_group()

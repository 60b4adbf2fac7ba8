"""The processes that torchrun started, which train one model together. A group of one does nothing."""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, distributed

from robustc.console import messages
from robustc.errors import InputError, RobustcError, first_line

_PATIENCE = timedelta(hours=24)  # the others wait while rank 0 decodes a data set


@dataclass(frozen=True)
class ProcessGroup:
    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        """Only rank 0 writes files and prints."""
        return self.rank == 0

    def on_main(self, work: Callable[[], Any]) -> Any:
        """Rank 0 does `work` while the rest wait. All get its JSON-like result, or its refusal."""
        if self.size == 1:
            return work()
        outcome: dict[str, Any] = {}
        if self.is_main:
            try:
                outcome = {"result": work()}
            except RobustcError as error:
                outcome = {"error": str(error), "refused": isinstance(error, InputError)}
        text = torch.tensor(list(json.dumps(outcome).encode()), dtype=torch.uint8)
        length = torch.tensor(len(text))
        distributed.broadcast(length, 0)
        text = text if self.is_main else torch.empty(int(length), dtype=torch.uint8)
        distributed.broadcast(text, 0)
        outcome = json.loads(bytes(text.tolist()))
        if "error" in outcome:
            raise (InputError if outcome["refused"] else RobustcError)(outcome["error"])
        return outcome["result"]

    def any_rank(self, *flags: bool) -> list[bool]:
        """Whether each flag is set in any process. It goes over the CPU, so no GPU is waited for."""
        if self.size == 1:
            return list(flags)
        counts = torch.tensor(flags, dtype=torch.int32)
        distributed.all_reduce(counts)
        return counts.bool().tolist()

    def average(self, tensors: list[Tensor]) -> None:
        """In place, in one message."""
        if self.size > 1 and tensors:
            flat = torch.cat([tensor.flatten() for tensor in tensors]) / self.size
            distributed.all_reduce(flat)
            for tensor, part in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
                tensor.copy_(part.view_as(tensor))

    def gathered(self, rows: Tensor) -> Tensor:
        """Every process's rows, one after another."""
        if self.size == 1:
            return rows
        parts = [torch.empty_like(rows) for _ in range(self.size)]
        distributed.all_gather(parts, rows.contiguous())
        return torch.cat(parts)


def current_group() -> ProcessGroup:
    """The group that `joined` made, or this process alone."""
    joined = distributed.is_available() and distributed.is_initialized()
    return ProcessGroup(distributed.get_rank(), distributed.get_world_size()) if joined else ProcessGroup()


def own_device(asked: str) -> str:
    """Under torchrun each process takes the GPU of its local rank."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 or "LOCAL_RANK" not in os.environ:
        return asked
    if asked == "mps":
        raise InputError("A Mac has one GPU, which processes cannot share. Start robustc without torchrun.")
    if asked.startswith("cuda:"):
        raise InputError(
            "Under torchrun each process picks its own GPU. Use train.device=auto and CUDA_VISIBLE_DEVICES."
        )
    on_gpu = asked == "cuda" or (asked == "auto" and torch.cuda.is_available())
    return f"cuda:{os.environ['LOCAL_RANK']}" if on_gpu else asked


@contextmanager
def joined(device: torch.device) -> Iterator[ProcessGroup]:
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 or "LOCAL_RANK" not in os.environ:
        yield ProcessGroup()
        return
    distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo", timeout=_PATIENCE)
    group = current_group()
    messages.quiet = not group.is_main
    try:
        yield group
    except RuntimeError as error:
        # gloo reports a lost peer as a bare RuntimeError.
        if not isinstance(error, distributed.DistError) and not re.search("gloo|by peer", str(error), re.IGNORECASE):
            raise
        raise RobustcError(
            f"Another training process was lost ({first_line(error)}). Repeat the command with --resume."
        ) from None
    finally:
        messages.quiet = False
        distributed.destroy_process_group()

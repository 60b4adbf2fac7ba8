"""A training script's checkpoint gives up its weights, whatever else it holds, and runs nothing."""

import argparse
import collections
import os
from pathlib import Path

import numpy as np
import pytest
import torch

from helpers import as_teacher, network
from robustc import InputError
from robustc.networks.weight_files import read_weight_file

FORMATS = pytest.mark.parametrize(
    "options", [{}, {"pickle_protocol": 4}, {"_use_new_zipfile_serialization": False}], ids=["zip", "4", "legacy"]
)


class Settings(dict):
    pass


class Steps(list):
    pass


class Call:
    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced

    def __call__(self):
        """So that one may be pickled as another's function, which is how dill stores a lambda."""


def tensors():
    base = torch.arange(24.0).view(4, 6)
    kinds = {"view": base[1:, ::2].T, "shared": base, "count": torch.tensor(7), "none": torch.ones(0)}
    return collections.OrderedDict(kinds, half=base.bfloat16(), parameter=torch.nn.Parameter(base + 1))


@FORMATS
def test_objects_beside_the_weights_are_skipped_and_never_run(options, tmp_path):
    layer = torch.nn.Linear(2, 2)
    clutter = {
        "args": argparse.Namespace(lr=0.1, out=Path("runs"), tags={"a"}),
        "config": Settings(depth=Steps([1, 2]), more=collections.defaultdict(dict, a={})),
        "best": (np.float64(0.5), np.arange(3)),
        "optimizer": torch.optim.SGD(layer.parameters(), 0.1),
        "layer": layer,
        "schedule": Call(Call(eval, ("print",)), (b"code",)),
        "payload": Call(os.mkdir, (str(tmp_path / "ran"),)),
    }
    torch.save(clutter | {"model": tensors()}, "w.pt", **options)
    read = read_weight_file(Path("w.pt"))
    torch.testing.assert_close(read.tensors, dict(tensors()), atol=0, rtol=0)
    assert read.choice is None and not (tmp_path / "ran").exists()


@FORMATS
def test_a_checkpoint_cut_short_anywhere_is_refused(options):
    torch.save({"args": argparse.Namespace(), "model": tensors()}, "w.pt", **options)
    whole = Path("w.pt").read_bytes()
    for length in range(0, len(whole), 37):
        Path("w.pt").write_bytes(whole[:length])
        with pytest.raises(InputError, match="cannot be read"):
            read_weight_file(Path("w.pt"))


def test_the_choice_between_sets_of_weights_is_said(capsys):
    plain, averaged = network(seed=0), network(seed=1)
    x, shape = plain.blank_images(), {"size": 16, "width": 0.125, "mean": [0.4] * 3, "std": [0.25] * 3}
    torch.save({"model_ema": averaged.state_dict(), "model": plain.state_dict()}, "w.pt")
    torch.testing.assert_close(as_teacher("resnet18", "w.pt", **shape)(x), plain(x))
    assert "under 'model', not 'model_ema'" in capsys.readouterr().err
    torch.save({"shadow": averaged.state_dict(), "epoch": 3}, "w.pt")
    torch.testing.assert_close(as_teacher("resnet18", "w.pt", **shape)(x), averaged(x))
    torch.save({"first": plain.state_dict(), "second": averaged.state_dict()}, "w.pt")
    with pytest.raises(InputError, match=r"several sets of weights \(first, second\)"):
        read_weight_file(Path("w.pt"))

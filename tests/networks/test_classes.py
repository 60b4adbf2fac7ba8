import json

import pytest
import safetensors.torch
import torch

from helpers import as_teacher, network
from robustc import classes
from robustc.classes import known_rows, match_classes, usable_labels


@pytest.mark.parametrize(
    ("labels", "rows"),
    [
        (["red", "dark_blue", "green"], [1, 2, 0]),
        (["Red", "Dark blue", "black", "GREEN"], [1, 3, 0]),
        (["LABEL_0", "LABEL_1", "LABEL_2"], [0, 1, 2]),
        (["navy", "green", "red"], [0, 1, 2]),
        (["red", "green", "navy"], None),  # in order, red would be taught as blue
        (["red", "dark_blue", "green", "red"], None),
    ],
)
def test_outputs_are_matched_by_name_before_place(labels, rows):
    match = match_classes(["dark_blue", "green", "red"], usable_labels(labels, len(labels)))
    assert (match and match.rows) == rows


@pytest.mark.parametrize("key", ["id2label", "label_names"])
def test_a_teacher_follows_the_order_in_its_config(key, tmp_path, capsys):
    theirs, labels = network("timm/test_resnet", classes=3), ["red", "blue", "green"]
    safetensors.torch.save_file(theirs.backbone.model.state_dict(), tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps({key: dict(enumerate(labels)) if key == "id2label" else labels}))
    x, shape = torch.rand(2, 3, 16, 16), {"size": 16, "input_size": 16}
    ours = as_teacher("timm/test_resnet", tmp_path, sorted(labels), **shape)
    torch.testing.assert_close(ours(x), theirs(x)[:, [1, 2, 0]])
    assert "taken in order" not in capsys.readouterr().err
    as_teacher("timm/test_resnet", tmp_path, ["rot", "blau", "gelb"], **shape)
    assert "taken in order: 'red' as 'rot'" in capsys.readouterr().err


def test_known_classes_are_found_with_one_pass_over_the_labels(monkeypatch):
    read, synonyms = [], classes._synonyms
    monkeypatch.setattr(classes, "_synonyms", lambda label: read.append(label) or synonyms(label))
    labels = ["cat", "Sea lion, otary", "crane, bird", "crane, machine"]
    assert known_rows(["dog", "sea_lion", "crane", "cat"], labels) == {1: 1, 3: 0} and read == labels

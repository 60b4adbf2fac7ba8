"""The standard metadata of a .tflite file, which MediaPipe and the Task Library read.

It is a flatbuffer inside the model's. LiteRT's package lacks its schema, so fields go by their numbers in
MediaPipe's `metadata_schema.fbs`.
"""

from collections.abc import Iterator
from typing import Any

import flatbuffers
import numpy as np
from flatbuffers.table import Table

NAME = "TFLITE_METADATA"
_FEATURE, _IMAGE = 1, 2  # ContentProperties
_NORMALISATION, _THRESHOLDING = 1, 3  # ProcessUnitOptions
_RGB, _GREY, _AXIS_LABELS = 1, 2, 2


def standard_metadata(channels: int, labels: str) -> bytes:
    """For a file that takes pixels from 0 to 1 and gives logits. `labels` names their file in its archive."""
    builder = flatbuffers.Builder()

    def table(fields: dict[int, Any]) -> int:
        """By their numbers. An integer is a byte, a dict a table and a list a vector of tables."""
        offsets = {slot: offset(value) for slot, value in fields.items() if not isinstance(value, int | float)}
        builder.StartObject(max(fields, default=0) + 1)
        for slot, value in fields.items():
            if slot in offsets:
                builder.PrependUOffsetTRelativeSlot(slot, offsets[slot], 0)
            else:
                (builder.PrependUint8Slot if isinstance(value, int) else builder.PrependFloat32Slot)(slot, value, 0)
        return builder.EndObject()

    def offset(value: Any) -> int:
        if isinstance(value, list):
            tables = [table(each) for each in value]
            builder.StartVector(4, len(tables), 4)
            for each in reversed(tables):
                builder.PrependUOffsetTRelative(each)
            return builder.EndVector()
        if isinstance(value, dict):
            return table(value)
        return builder.CreateString(value) if isinstance(value, str) else builder.CreateNumpyVector(value)

    def floats(value: float) -> np.ndarray:
        return np.array([value], np.float32)

    pixels = {
        0: "pixels",
        3: {0: _IMAGE, 1: {0: _RGB if channels == 3 else _GREY}},  # content: colour space
        4: [{0: _NORMALISATION, 1: {0: floats(0), 1: floats(255)}}],  # process units: mean and std
        5: {0: floats(1), 1: floats(0)},  # stats: max and min
    }
    logits = {
        0: "logits",
        3: {0: _FEATURE, 1: {}},
        4: [{0: _THRESHOLDING, 1: {0: -1e30}}],  # or the Task Library drops every class whose logit is below 0
        6: [{0: labels, 2: _AXIS_LABELS}],  # associated files: name and type
    }
    # The model's name, its subgraph's inputs and outputs, and the oldest parser that can read this.
    builder.Finish(table({0: "robustc student", 3: [{2: [pixels], 3: [logits]}], 7: "1.0.0"}), b"M001")
    return bytes(builder.Output())


def stated_normalisation(metadata: bytes) -> list[list[float]] | None:
    """The mean and std, of pixels from 0 to 255."""
    for unit in _tables(_root(metadata), 3, 2, 4):
        if _byte(unit, 0) == _NORMALISATION:
            options = Table(metadata, unit.Indirect(unit.Pos + _field(unit, 1)))
            kind = flatbuffers.number_types.Float32Flags
            return [options.GetVectorAsNumpy(kind, _field(options, slot)).tolist() for slot in (0, 1)]
    return None


def label_files(metadata: bytes) -> list[str]:
    """Their names in the archive at the end of the file. There may be one for each language."""
    files = (file for file in _tables(_root(metadata), 3, 3, 6) if _byte(file, 2) == _AXIS_LABELS)
    return [file.String(file.Pos + _field(file, 0)).decode() for file in files]


def _root(metadata: bytes) -> Table:
    return Table(metadata, int.from_bytes(metadata[:4], "little"))


def _field(table: Table, slot: int) -> int:
    return table.Offset(4 + 2 * slot)


def _byte(table: Table, slot: int) -> int:
    return table.Bytes[table.Pos + place] if (place := _field(table, slot)) else 0


def _tables(table: Table, *slots: int) -> Iterator[Table]:
    """Those that are reached through a vector of tables in each slot."""
    if not slots:
        yield table
    elif place := _field(table, slots[0]):
        for number in range(table.VectorLen(place)):
            yield from _tables(Table(table.Bytes, table.Indirect(table.Vector(place) + 4 * number)), *slots[1:])

"""Reading Parquet files, as Hugging Face's image sets come. The images inside are first unpacked into the cache."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from robustc.data.images import Embedded
from robustc.data.listing import Source
from robustc.data.sources.columns import USUAL_IMAGE, Columns, Rows, chosen, named, read_rows, source_of
from robustc.data.sources.split_names import split_in
from robustc.data.sources.table import with_files
from robustc.data.stored import remembered, stamp, writing
from robustc.errors import InputError, first_line
from robustc.files import cache_folder, content_key
from robustc.recipe.schema import Data

_ROWS_AT_ONCE = 64


def read_parquet(source: Path, files: Sequence[Path], options: Data, expected: Sequence[str]) -> Source:
    """`source` is the one file, or the folder of them all."""
    images: list[Embedded] = []
    whole, warnings = Rows([], [], [], ""), []
    splits = {file: _split_of(file.relative_to(source)) if len(files) > 1 else None for file in files}
    for file in files:
        if splits[file] is None and any(splits.values()):
            warnings.append(f"{file} was left out, since its name says neither train, validation nor test.")
            continue
        try:
            with pq.ParquetFile(file, pre_buffer=False, buffer_size=2**20) as table:
                columns, inside = _text_columns(table), _image_columns(table.schema_arrow)
                if len(files) == 1 and (not inside or options.image_column in columns):
                    return with_files(columns, options, file, 1, expected)
                likely = named(inside, USUAL_IMAGE) or inside
                column = chosen("image_column", options.image_column, likely, inside or list(columns), file)
                if column not in inside:
                    raise InputError(f"{file} names its images and does not hold them. Give one such file, not many.")
                rows = read_rows(columns, column, options, file, table.metadata.num_rows, 1)
                images += _unpacked(table, column, file)
        except pa.ArrowException as error:
            raise InputError(f"{file} is not a whole Parquet file ({first_line(error)}). Fetch it again.") from None
        parts = [part] * len(rows.parts) if (part := splits[file]) else rows.parts
        groups = None if rows.groups is None or whole.groups is None else whole.groups + rows.groups
        whole = Rows(whole.labels + rows.labels, whole.parts + parts, groups, "" if splits[file] else rows.split_column)
    found = source_of(images, whole, source, expected)
    return replace(found, warnings=[*warnings, *found.warnings])


def _split_of(relative: Path) -> str | None:
    return next(filter(None, map(split_in, reversed(relative.parts))), None)


def _image_columns(schema: pa.Schema) -> list[str]:
    def holds_bytes(kind: pa.DataType) -> bool:
        if pa.types.is_struct(kind):
            return kind.get_field_index("bytes") >= 0
        return pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_binary_view(kind)

    return [field.name for field in schema if holds_bytes(field.type)]


def _text_columns(table: pq.ParquetFile) -> Columns:
    schema, features = table.schema_arrow, {}
    with suppress(KeyError, TypeError, ValueError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
    inside = _image_columns(schema)
    plain = [field.name for field in schema if not pa.types.is_nested(field.type) and field.name not in inside]
    cells = table.read(plain).to_pydict()
    return {name: [_text(cell, features.get(name, {}).get("names")) for cell in cells[name]] for name in plain}


def _text(cell: Any, class_names: list[str] | None) -> str:
    if class_names and isinstance(cell, int):  # -1 is for a test image whose label is withheld
        return class_names[cell] if 0 <= cell < len(class_names) else ""
    return "" if cell is None or cell != cell else str(cell).strip()


def _unpacked(table: pq.ParquetFile, column: str, file: Path) -> list[Embedded]:
    key = [stamp(file), column]
    container = cache_folder("decoded") / f"{content_key(key)}.files"

    def unpack() -> np.ndarray:
        lengths, names = [], []
        with writing(container) as out:
            for batch in table.iter_batches(_ROWS_AT_ONCE, columns=[column]):
                for cell in batch[0].to_pylist():
                    content, name = (cell["bytes"], cell.get("path")) if isinstance(cell, dict) else (cell, None)
                    if content is None and name and (file.parent / name).is_file():
                        content = (file.parent / name).read_bytes()
                    lengths.append(out.write(content or b""))
                    names.append(str(name or f"{file.name}, row {len(lengths):07}")[-255:])
        fields = [("length", np.int64), ("name", np.array(names, str).dtype)]
        return np.array(list(zip(lengths, names, strict=True)), fields)

    index = remembered(key, unpack, again=not container.exists())
    lengths, ends = index["length"].tolist(), index["length"].cumsum().tolist()
    rows = zip(ends, lengths, index["name"].tolist(), strict=True)
    return [Embedded(container, end - length, length, name) for end, length, name in rows]

"""All that a campaign has measured so far."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any


@dataclass
class Record:
    command: list[str]
    seconds: float
    problem: str | None  # why it failed
    result: Any  # the command's JSON, or the end of what it printed
    epochs: list[dict[str, Any]] = field(default_factory=list)  # a run's metrics


@dataclass
class State:
    rehearsal: bool
    budget: float  # fixed at the start, since it sizes runs that may have to be resumed
    records: dict[str, Record] = field(default_factory=dict)

    @classmethod
    def of(cls, document: dict[str, Any]) -> "State":
        return cls(**document | {"records": {name: Record(**each) for name, each in document["records"].items()}})

    def save(self, path: Path) -> None:
        scratch = path.with_suffix(".partial")
        scratch.write_text(json.dumps(asdict(self), indent=1))
        scratch.replace(path)

    def passed(self, name: str) -> Record | None:
        record = self.records.get(name)
        return record if record and not record.problem else None

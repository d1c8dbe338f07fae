"""What has been measured, in memory and as a file of JSON lines that a later run can continue."""

import json
import random
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

from .limits import Ceilings
from .row import Row

Side = Literal["octavo", "peer"]


class Results:
    def __init__(self, path: Path | None, seed: int | None) -> None:
        """Without a seed it takes the file's last, or else a new one."""
        self.path = path
        self.lines: list[dict[str, Any]] = []
        if path and path.exists():
            try:
                self.lines = [json.loads(line) for line in path.read_text().splitlines()]
                known = [line["seed"] for line in self.lines]
            except (ValueError, KeyError, TypeError):
                raise SystemExit(f"{path} is not a file of this script's results; name another") from None
            seed = known[-1] if seed is None and known else seed
        self.seed = random.randrange(100_000) if seed is None else seed

    def write(self, **fields: Any) -> None:
        self.lines.append({"seed": self.seed} | fields)
        if self.path:
            with self.path.open("a") as file:
                print(json.dumps(self.lines[-1]), file=file)

    def last(self, key: str, **wanted: str) -> Any:
        found = [line[key] for line in self.lines if key in line and wanted.items() <= line.items()]
        return found[-1] if found else None

    @property
    def ceilings(self) -> Ceilings | None:
        return Ceilings(**fields) if (fields := self.last("ceilings")) else None

    def add_ceilings(self, ceilings: Ceilings) -> None:
        self.write(ceilings=asdict(ceilings))

    def figures(self, row: Row, side: Side) -> dict[str, Any]:
        """Empty if there are none for this very job."""
        return self.last(side, row=row.name, job=repr(row)) or {}

    def add(self, row: Row, side: Side, figures: dict[str, Any]) -> None:
        self.write(row=row.name, **{side: figures}, job=repr(row))

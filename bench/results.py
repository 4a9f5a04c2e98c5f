"""The measurements of one pass, as they are kept in JSON."""

from statistics import median
from typing import Literal

from msgspec import Struct

from bench.compared import Figures


class Measurement(Struct):
    workload: str
    contender: str
    round: int
    figures: Figures


class Results(Struct):
    format: Literal[1]
    machine: str
    size: float
    versions: dict[str, str]
    measurements: list[Measurement]

    def values(self, workload: str, contender: str, figure: str) -> dict[int, float]:
        """A figure in each round that has it."""
        return {
            m.round: m.figures[figure]
            for m in self.measurements
            if (m.workload, m.contender) == (workload, contender) and figure in m.figures
        }

    def median(self, workload: str, contender: str, figure: str) -> float | None:
        values = self.values(workload, contender, figure)
        return median(values.values()) if values else None

    @property
    def failures(self) -> list[Measurement]:
        return [m for m in self.measurements if "error" in m.figures]

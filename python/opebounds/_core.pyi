from typing import final

import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float64]

@final
class Runner:
    def __new__(
        cls, threads: int, *, scalar: bool = False, route: str = "auto", repeats: float = 0.0
    ) -> Runner: ...

@final
class Index:
    def __new__(
        cls, points: _Floats, spec: tuple[str, list[float], str, float], runner: Runner
    ) -> Index: ...
    def order(self) -> NDArray[np.uint32]: ...
    def points(self) -> _Floats: ...
    def neighbours(
        self, queries: _Floats, k: int, upper: bool, approximate: bool, runner: Runner
    ) -> _Floats: ...

@final
class Envelope:
    def __new__(cls, index: Index, values: _Floats, runner: Runner) -> Envelope: ...
    def bounds(
        self,
        queries: _Floats,
        lipschitz: list[float],
        nearest: bool,
        tolerance: float,
        runner: Runner,
    ) -> _Floats: ...
    def smallest_lipschitz(self, at_least: float, runner: Runner) -> float: ...

def label_duplicates(points: _Floats, runner: Runner) -> NDArray[np.uint32]: ...
def best_tree(
    features: _Floats, scores: _Floats, depth: int, runner: Runner
) -> list[tuple[int | None, float]]: ...

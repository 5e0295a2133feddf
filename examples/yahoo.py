"""The Yahoo! Front Page figures of Khan, Saveski and Ugander (2024), beside the published ones.

    python examples/yahoo.py FOLDER [--plot FILE.png]

FOLDER holds visits.csv, articles.csv and published.csv, described in docs/published-results.md.
"""

from __future__ import annotations

import argparse
import time
from pathlib import Path
from typing import Any

import numpy as np
import opebounds as ob
from sklearn.linear_model import LogisticRegression


class Yahoo:
    def __init__(self, folder: Path) -> None:
        visits, articles, self.published = (
            np.genfromtxt(folder / f"{name}.csv", delimiter=",", names=True)
            for name in ("visits", "articles", "published")
        )
        self.articles = articles["article"].astype(int)
        self.good = articles["v0"] > np.median(articles["v0"])
        kept = np.isin(visits["article"], self.articles[self.good]) | (visits["x3"] > 0.5)
        self.context = np.column_stack([visits[f"x{j}"][kept] for j in range(5)])
        self.action, self.reward = visits["article"][kept].astype(int), visits["click"][kept]

    def policy(self, threshold: float) -> Any:
        """Uniform on all articles where x3 passes the threshold, and on the good ones elsewhere."""
        allowed = (self.context[:, 3:4] > threshold) | self.good
        return allowed / allowed.sum(axis=1, keepdims=True)

    def evaluator(self, **options: Any) -> ob.Evaluator:
        log = ob.Log(
            self.context,
            self.action,
            self.reward,
            self.policy(0.5),
            actions=self.articles,
            **options,
        )
        return ob.Evaluator(log, estimator="ipw", outcome_model=LogisticRegression())

    def curves(self) -> dict[float, tuple[Any, ob.Sensitivity]]:
        """For each threshold, the published rows and ours on the same grid of L."""
        ev, found = self.evaluator(), {}
        for threshold in np.unique(self.published["threshold"]).tolist():
            rows = self.published[self.published["threshold"] == threshold]
            found[threshold] = rows, ev.sensitivity(self.policy(threshold), None, rows["lipschitz"])
        return found


def plot(curves: dict[float, tuple[Any, ob.Sensitivity]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(13, 3.2), layout="constrained")
    panels = figure.subplots(1, len(curves), sharey=True)
    for axes, (threshold, (rows, ours)) in zip(panels, curves.items(), strict=True):
        axes.fill_between(ours.lipschitz, ours.lower, ours.upper, alpha=0.35, label="opebounds")
        for side, label in (("lower", "published"), ("upper", None)):
            axes.plot(rows["lipschitz"], rows[side], "k.", markersize=3, label=label)
        axes.hlines(ours.no_assumption, 0.2, 15, "grey", "dashed", label="no assumption")
        axes.hlines(ours.imputed, 0.2, 15, "C1", "dotted", label="imputed")
        axes.set(xscale="log", xlabel="L", title=f"T = {threshold:g}")
    panels[0].set_ylabel("click rate")
    panels[-1].legend()
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    yahoo = Yahoo(arguments.folder)
    curves = yahoo.curves()
    print("| T | published, L = 1 | ours | no assumption | narrower by | largest gap, any L |")
    print("| --- | --- | --- | --- | --- | --- |")
    for threshold, (rows, ours) in curves.items():
        i = int(np.flatnonzero(rows["lipschitz"] == 1)[0])
        low, high = ours.no_assumption
        saved = f"{1 - (ours.upper[i] - ours.lower[i]) / (high - low):.1%}" if high > low else ""
        gap = np.nanmax(np.abs([ours.lower - rows["lower"], ours.upper - rows["upper"]]))
        print(
            f"| {threshold:.2f} | {rows['lower'][i]:.6f} to {rows['upper'][i]:.6f} "
            f"| {ours.lower[i]:.6f} to {ours.upper[i]:.6f} | {low:.6f} to {high:.6f} "
            f"| {saved} | {gap:.1e} |"
        )
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        yahoo.evaluator().evaluate(yahoo.policy(0.25), 1.0)
        seconds.append(time.perf_counter() - start)
    print(f"\nOne evaluation, with its models, interval and checks: {min(seconds):.3f} s")
    if arguments.plot:
        plot(curves, arguments.plot)


if __name__ == "__main__":
    main()

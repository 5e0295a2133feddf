"""The flags that several commands share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import click

_Command = Callable[..., Any]
Decorator = Callable[[_Command], _Command]


def _split(_context: click.Context, _option: click.Parameter, texts: tuple[str, ...]) -> list[str]:
    import csv

    return [name.strip() for row in csv.reader(texts) for name in row if name.strip()]


def names(flag: str, text: str, metavar: str = "COLS") -> Decorator:
    """A list with commas between, which may also be given by repeating the flag."""
    return click.option(flag, metavar=metavar, multiple=True, callback=_split, help=text)


def one(flag: str, metavar: str, text: str, **more: Any) -> Decorator:
    return click.option(flag, metavar=metavar, help=text, **more)


def switch(flag: str, text: str) -> Decorator:
    return click.option(flag, is_flag=True, help=text)


def pick(flag: str, choices: list[str], text: str) -> Decorator:
    return click.option(
        flag, type=click.Choice(choices), default=choices[0], show_default=True, help=text
    )


def group(*options: Decorator) -> Decorator:
    def apply(command: _Command) -> _Command:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


ENCODING = one("--encoding", "NAME", "Of text files.  [default: utf-8]", default="utf-8-sig")
JOBS = one("--jobs", "N", "Threads; all cores by default.", type=int)
SCHEDULER = one("--scheduler", "ADDRESS", "Work on this Dask cluster, whose workers see the files.")
JSON = switch("--json", "Print the result as JSON, and nothing else.")

LOG = group(
    click.argument("log", nargs=-1, required=True),
    names("--context", "The context's columns, with commas between."),
    one("--action", "COL", "The played action."),
    one("--reward", "COL", "Its reward."),
    one(
        "--propensity", "COL", "The played action's probability; one number for all; or 'estimate'."
    ),
    one("--logging-prefix", "TEXT", "The logging policy: columns named TEXT and an action."),
    switch("--full-support", "With --propensity: every action was possible on every row."),
    one(
        "--support-prefix",
        "TEXT",
        "With --propensity: columns that say which actions were possible.",
    ),
    switch(
        "--random-support", "Availability varied at random, so the context need not predict it."
    ),
    names("--actions", "Every action, including any never played.", "LABELS"),
    names("--categorical", "Context columns whose numbers are codes."),
    one("--cluster", "COL", "A label shared by dependent rows, such as a user's."),
    one("--weight", "COL", "Sample weights."),
    ENCODING,
)

ASSUMPTIONS = group(
    one(
        "--radius",
        "R",
        "Guard against a shift of the world by this KL divergence.",
        type=float,
        default=0.0,
    ),
    one(
        "--lipschitz",
        "L",
        "The most that a mean reward moves over a distance of 1; or ACTION=L,...",
        default="inf",
    ),
    one("--reward-range", "LO HI", "Possible rewards; 0/1 rewards imply it.", type=(float, float)),
    one("--mean-range", "LO HI", "Possible mean rewards, if narrower.", type=(float, float)),
    pick("--metric", ["euclidean", "manhattan", "chebyshev"], "The norm."),
    one("--scale", "UNITS", "Each column's unit: std, range, numbers in order, or COL=UNIT,..."),
    one("--holder", "POWER", "A power in (0, 1] on the distance.", type=float, default=1.0),
    names("--increasing", "Columns in which the mean reward never falls."),
    names("--decreasing", "Columns in which it never rises."),
    one(
        "--action-features",
        "FILE",
        "A row of features for each action, labelled in the --action column.",
    ),
    pick("--estimator", ["dr", "ipw", "snipw"], "For the supported mass."),
    one("--max-weight", "W", "A cap on importance weights.", default="auto", show_default=True),
    one("--folds", "N", "For cross-fitting.", type=int, default=5, show_default=True),
    one("--seed", "N", "For folds and samples.", type=int, default=0, show_default=True),
    JOBS,
)


def policy(role: str) -> Decorator:
    return group(
        one(f"--{role}-prefix", "TEXT", f"The {role}: columns named TEXT and an action."),
        one(f"--{role}-column", "COL", f"The {role}: one column of chosen actions."),
        switch(f"--{role}-uniform", f"The {role}: every action equally often."),
        one(
            f"--{role}-file", "FILE", f"Take the {role}'s columns from this file, joined on --key."
        ),
    )


QUESTION = group(
    one("--key", "COL", "The column that joins a policy file to the log."),
    one("--level", "P", "The confidence level.", type=float, default=0.95, show_default=True),
    pick("--method", ["exact", "nearest", "band"], "How envelopes are found."),
    one("--tolerance", "T", "How far exact envelopes may err outward.", type=float, default=0.0),
    one(
        "--part-rows",
        "N",
        "Take a Parquet log in parts of this size, as a very large one is anyway.",
        type=int,
    ),
    SCHEDULER,
    JSON,
    one("--report", "FILE.html", "Also write a one-page report."),
    one("--by", "COL", "A column by which the report splits the unsupported mass."),
)

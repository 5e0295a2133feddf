"""The commands."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from opebounds.cli import options
from opebounds.errors import InfeasibleError, InputError, printable

if TYPE_CHECKING:
    from opebounds.results.base import Result

UNMET, BAD_INPUT, INTERRUPTED = 1, 2, 130


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (InputError, InfeasibleError, MemoryError) as error:
            cause = (
                f"out of memory; a Parquet log can be taken in parts, with --part-rows. {error}"
                if isinstance(error, MemoryError)
                else error
            )
            click.echo(f"Error: {printable(cause)}", err=True)
            ctx.exit(BAD_INPUT)
        except KeyboardInterrupt:
            # Click would exit with 1, which here means that a requirement was not met.
            ctx.exit(INTERRUPTED)


@contextmanager
def progress(steps: int | None) -> Iterator[Callable[[str], None]]:
    """A bar on standard error, if that is a terminal. Call what it gives at the start of each
    step."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TimeElapsedColumn

    columns = (SpinnerColumn(), "{task.description}", BarColumn(), TimeElapsedColumn())
    with Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task("Starting", total=steps, completed=-1)
        yield lambda text: bar.update(task, description=text, advance=1)


def show(result: Result, as_json: bool) -> None:
    import json

    click.echo(json.dumps(result.to_dict(), indent=2) if as_json else result)


@click.group(
    cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="opebounds", prog_name="opebounds")
def main() -> None:
    """Judge a new policy from logs, even where it takes actions that the old one never took.

    The exit status is 0, 1 where --require is not met, and 2 for bad input.

    \b
    Examples:
      opebounds demo --report demo.html
      opebounds compare log.parquet --context age,device --action offer --reward sale \\
          --propensity chance --policy-prefix p_ --scale std --lipschitz 0.1
    """


@main.command()
@options.one("--report", "FILE.html", "Also write a one-page report.")
@options.one("--save-log", "FILE.csv", "Also write the demo's log, to try other commands on.")
def demo(report: str | None, save_log: str | None) -> None:
    """Show the bounds on a made-up log whose truth is known."""
    from opebounds.demo import Shop

    shop = Shop()
    ev = shop.evaluator()
    click.echo("\n".join(shop.story(ev)))
    if save_log:
        shop.save(save_log)
    if report:
        from opebounds.reporting.page import report as make_report

        make_report(ev, shop.candidate, lipschitz=1.0, by="device").save(report)
        click.echo(f"\nThe report is in {printable(report)}")


def _answer(flags: dict[str, Any], comparing: bool) -> Any:
    with progress(3 if flags["report"] else 2) as step:
        step("Reading")
        from opebounds.cli.job import Job

        job = Job(flags)
        with job.located():
            step("Bounding")
            ask: Any = job.evaluator.compare if comparing else job.evaluator.evaluate_robust
            result = ask(**job.policies, lipschitz=job.lipschitz, **job.options)
            if flags["report"]:
                step("Writing the report")
                job.write_report()
    show(result, flags["json"])
    return result


@main.command()
@options.group(options.LOG, options.policy("policy"), options.ASSUMPTIONS, options.QUESTION)
def evaluate(**flags: Any) -> None:
    """Bound a policy's value.

    LOG is a Parquet, CSV, TSV, JSON Lines or DSJSON file, a folder or a glob.

    \b
    Examples:
      opebounds evaluate log.csv --context x0,x1 --action item --reward click \\
          --logging-prefix b_ --policy-prefix p_ --lipschitz 0.5
      opebounds evaluate decisions.json --policy-uniform --estimator ipw --json
    """
    _answer(flags, comparing=False)


@main.command()
@options.group(
    options.LOG,
    options.policy("policy"),
    options.policy("baseline"),
    options.ASSUMPTIONS,
    options.QUESTION,
)
@click.option(
    "--require", type=click.Choice(["better", "worse"]), help="Exit with 1 on any other verdict."
)
def compare(**flags: Any) -> None:
    """Say whether a policy beats the one that runs, or another.

    \b
    Example:
      opebounds compare log.parquet --context age,device --action offer --reward sale \\
          --propensity chance --policy-column new_offer --scale age=10 --lipschitz 0.02 \\
          --report report.html --require better
    """
    result = _answer(flags, comparing=True)
    if flags["require"] not in (None, result.verdict):
        sys.exit(UNMET)


@main.command()
@options.group(options.LOG, options.ASSUMPTIONS, options.JSON)
@options.pick(
    "--policy-class", ["auto", "linear", "tree"], "auto takes the better on held-out rows."
)
@options.one("--depth", "N", "Of a tree.", type=int, default=2, show_default=True)
@options.one("--allowed-prefix", "TEXT", "Columns that say which actions may be played.")
@options.one("--out", "FILE", "Where to save the policy, for opebounds.load.", required=True)
def learn(**flags: Any) -> None:
    """Learn a policy, and judge it on held-out rows.

    \b
    Example:
      opebounds learn log.csv --context age,device --action offer --reward sale \\
          --propensity chance --policy-class tree --scale std --lipschitz 0.1 --out offers.policy
    """
    with progress(2) as step:
        step("Reading")
        from opebounds.cli.job import Job
        from opebounds.learning.learn import learn_policy

        job = Job(flags)
        with job.located():
            step("Learning")
            policy = learn_policy(
                job.evaluator,
                lipschitz=job.lipschitz,
                radius=flags["radius"],
                policy_class=["linear", "tree"]
                if flags["policy_class"] == "auto"
                else flags["policy_class"],
                depth=flags["depth"],
                allowed=job.policies.get("allowed"),
            )
        policy.save(flags["out"])
    show(policy, flags["json"])


@main.command()
@click.argument("scorer")
@click.argument("contexts", nargs=-1, required=True)
@options.one("--out", "FILE", "The .parquet, .csv or .tsv file to write.", required=True)
@options.names("--keep", "Columns to copy, such as an identifier.")
@options.names("--context", "The context's columns, if the scorer's had no names or other ones.")
@options.group(options.ENCODING, options.SCHEDULER, options.JOBS)
def score(scorer: str, contexts: tuple[str, ...], jobs: int | None, **flags: Any) -> None:
    """Stream contexts through a saved scorer or policy.

    Each row gets the best action and, from a scorer, limits on every action's mean reward.

    \b
    Example:
      opebounds score offers.scorer visits.parquet --keep visit --out offers.parquet
    """
    with progress(None) as step:
        step("Scoring")
        from opebounds.deploy.load import load
        from opebounds.parts import scoring
        from opebounds.readers.files import protect

        protect([scorer], flags["out"])
        model = load(scorer, n_jobs=jobs)
        scoring.score(model, contexts, **flags)
    for note in getattr(model, "notes", ()):
        click.echo(note, err=True)

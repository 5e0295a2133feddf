"""Reads whatever was saved."""

from __future__ import annotations

import os

from opebounds.deploy import archive
from opebounds.deploy.policy import LearnedPolicy
from opebounds.deploy.scorer import Scorer
from opebounds.parallel import Threads


def load(path: str | os.PathLike[str], *, n_jobs: int | None = None) -> LearnedPolicy | Scorer:
    """The policy or scorer in a file. Nothing in the file is ever run."""
    threads = Threads(n_jobs)
    with archive.opened(path) as saved:
        if saved.facts["kind"] == "scorer":
            return Scorer.restore(saved, threads)
        return LearnedPolicy.restore(saved)

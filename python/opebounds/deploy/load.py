"""Reads whatever was saved."""

from __future__ import annotations

import os

from opebounds.deploy import archive
from opebounds.deploy.policy import LearnedPolicy


def load(path: str | os.PathLike[str]) -> LearnedPolicy:
    """The policy in a file. Nothing in the file is ever run."""
    facts, tables = archive.read(path)
    return LearnedPolicy.restore(facts["kind"], facts, tables)

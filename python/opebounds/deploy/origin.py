"""How a learned policy knows the rows that taught it, so that it is never judged on them."""

from __future__ import annotations

import zlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from opebounds.errors import InputError
from opebounds.inputs import arrays
from opebounds.inputs.arrays import Ints
from opebounds.inputs.log import Log

Hashes = NDArray[np.uint64]

MOST_MARKS = 1024
FEWEST_MATCHES = 20


@dataclass(frozen=True)
class Origin:
    ordered: str
    unordered: str
    """Hashes of the log's rewards in order, and of its rewards and contexts in any order."""
    held_out: Ints
    rows: int
    marks: Hashes
    """For some training rows, a hash of the context and one of the whole row."""

    @classmethod
    def of(cls, log: Log, held_out: Ints) -> Origin:
        contexts, whole = _row_hashes(log)
        # Rows with a context of their own and an unusual reward seldom recur by chance.
        _, firsts, counts = np.unique(contexts, return_index=True, return_counts=True)
        telling = log.reward != np.median(log.reward)
        telling[held_out] = False
        marked = firsts[(counts == 1) & telling[firsts]][:MOST_MARKS]
        marks = np.array([contexts[marked], whole[marked]])
        return cls(_in_order(log.reward), _in_any_order(log), held_out, len(log), marks)

    def has_contexts(self, sums: Hashes) -> bool:
        return self.unordered.endswith(arrays.digest(np.sort(sums)).hex())

    def unseen_rows(self, log: Log) -> Ints | None:
        """The rows of a log on which the policy may be judged; None for all."""
        rows = self.rows or len(log)
        # Rewards alone, so that changing the columns does not hide the log.
        if _in_order(log.reward[:rows]) == self.ordered:
            return np.concatenate([self.held_out, np.arange(rows, len(log))])
        if self._is_marked(log) or (rows == len(log) and _in_any_order(log) == self.unordered):
            raise InputError(
                "this log holds rows that the policy learned from, in another order or among "
                "others, so the held-out ones cannot be told; use the original order, or a new "
                "log"
            )
        return None

    def _is_marked(self, log: Log) -> bool:
        contexts, whole = _row_hashes(log)
        met = whole[np.isin(contexts, self.marks[0])]
        matches = int(np.isin(met, self.marks[1]).sum())
        return matches >= FEWEST_MATCHES and matches >= 0.9 * len(met)


def context_sums(log: Log) -> Hashes:
    """A mark of each column that adds up over rows, in any order."""
    return np.asarray(log.context.view(np.uint64).sum(axis=0))


def _in_order(rewards: arrays.Floats) -> str:
    return arrays.digest(rewards + 0.0).hex()


def _in_any_order(log: Log) -> str:
    return _in_order(np.sort(log.reward)) + arrays.digest(np.sort(context_sums(log))).hex()


def _row_hashes(log: Log) -> tuple[Hashes, Hashes]:
    """Categories are left out, since their codes change from one log to another."""
    contexts, levels = np.zeros(len(log), np.uint64), log.reader.contexts.schema.levels
    for column, own in zip(log.context.view(np.uint64).T, levels, strict=True):
        if own is None:
            contexts = _stirred(contexts + column)
    labels = np.array([zlib.crc32(ascii(label).encode()) for label in log.actions], np.uint64)
    return contexts, _stirred(contexts + log.reward.view(np.uint64)) + labels[log.played]


def _stirred(bits: Hashes) -> Hashes:
    odd = np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> np.uint64(32)) * odd
    return bits ^ bits >> np.uint64(29)

"""A log: what was seen, what was played, what it earned, and with what probability."""

from __future__ import annotations

import copy
import hashlib
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from opebounds.errors import InputError, NewActionsError, listing
from opebounds.inputs import arrays, frames, policies
from opebounds.inputs.actions import Actions, list_actions
from opebounds.inputs.arrays import Bools, Floats, Ints, Labels
from opebounds.inputs.features import Contexts
from opebounds.inputs.limits import MOST_ACTIONS, check_shapes, check_size
from opebounds.inputs.policies import Policy, Reader

SMALLEST_PROPENSITY = 1e-50


class Log:
    """A checked, immutable log. Rows are counted from 0 in its errors.

    Args:
        context: An n by d array or frame. Text columns are categories.
        action: The action played on each row.
        reward: Its reward.
        logging_policy: The policy that ran, in any form of policy.
        propensity: In its place, the played action's probability alone: for each row, one number
            for all, or "estimate".
        support: With `propensity`: an n by K table of which actions were possible, or True if all
            were, on every row. Without it, nothing is assumed about the support.
        actions: Every action's label, in column order. It may list actions never played.
        sample_weight: How much each row counts in the population of interest.
        cluster: A label shared by rows that are not independent, such as a user's.
        random_support: States that the support varied for reasons unrelated to the reward, such as
            stock, so that the context need not predict it.
    """

    reader: Reader
    played: Ints
    """Each row's action, as a position in `actions`."""
    reward: Floats
    logging_policy: Policy | None
    propensity: Floats | None
    """None where it is to be estimated."""
    support: Bools | None
    """n by K; None where it is unknown."""
    sample_weight: Floats | None
    cluster: Ints | None
    random_support: bool
    notes: tuple[str, ...]
    """What a reader of files has to say about them."""
    _index: Any

    def __init__(
        self,
        context: Any,
        action: Any,
        reward: Any,
        logging_policy: Any = None,
        *,
        propensity: Any = None,
        support: Any = None,
        actions: Any = None,
        sample_weight: Any = None,
        cluster: Any = None,
        random_support: bool = False,
    ) -> None:
        if (logging_policy is None) == (propensity is None):
            raise InputError(
                "give one of logging_policy (every action's probability) and propensity (the "
                'played action\'s, or "estimate"), and not both'
            )
        if logging_policy is not None and support is not None:
            raise InputError("support goes with propensity; logging_policy already states it")
        if not isinstance(random_support, bool | np.bool_):
            raise InputError(f"random_support is {random_support!r}; expected True or False")
        per_row = {"context": context, "action": action, "reward": reward, "support": support}
        per_row |= {"logging_policy": logging_policy, "propensity": propensity}
        index = frames.common_index(per_row | {"sample_weight": sample_weight, "cluster": cluster})
        table = support if logging_policy is None else logging_policy
        check_shapes(context, actions, table)
        contexts = Contexts.read(context, "context")
        if not (rows := len(contexts.matrix)):
            raise InputError("context has no rows; expected at least one")
        codes, seen = arrays.labelled(action, "action", rows)
        columns = None
        if actions is None and policies.is_function(table):
            table, columns = policies.call(table, contexts, slice(0, 2), "logging_policy")
        listed = list_actions(actions, seen, table, columns)
        check_size(rows, len(listed))
        self._set(
            reader=Reader(contexts, listed),
            played=arrays.frozen(_positions(listed, codes, seen)),
            reward=arrays.vector(reward, "reward", rows),
            sample_weight=None if sample_weight is None else _weights(sample_weight, rows),
            cluster=None if cluster is None else arrays.labelled(cluster, "cluster", rows)[0],
            random_support=bool(random_support),
            notes=(),
            _index=index,
        )
        if logging_policy is None:
            self._read_propensity(propensity, support)
        else:
            self._read_logging_policy(logging_policy)

    @classmethod
    def from_obp(cls, feedback: Mapping[str, Any], **options: Any) -> Log:
        """A log from Open Bandit Pipeline's dictionary. `options` go to `Log`.

        The position becomes one more categorical column, and policies may have the shape
        (rows, actions, positions).
        """
        for key in ("context", "action", "reward"):
            if not isinstance(feedback, Mapping) or feedback.get(key) is None:
                raise InputError(f"the Open Bandit dictionary has no {key!r}")
        contexts = Contexts.read(feedback["context"], "context")
        slots = None
        if feedback.get("position") is not None:
            position = arrays.vector(feedback["position"], "position", len(contexts.matrix))
            ok = (position >= 0) & (position < MOST_ACTIONS) & (position == np.rint(position))
            arrays.require(ok, position, "position", "a whole number from 0")
            slots = position.astype(np.intp)
        if "n_actions" in feedback:
            count = arrays.whole(feedback["n_actions"], "n_actions", 1, MOST_ACTIONS)
            options.setdefault("actions", range(count))
        if feedback.get("pi_b") is None:
            options.setdefault("propensity", feedback.get("pscore"))
        else:
            table = arrays.as_array(feedback["pi_b"], "pi_b")
            rows = slice(0, len(contexts.matrix))
            options["logging_policy"] = policies.own_slots(table, slots, "pi_b", rows)
        log = cls(feedback["context"], feedback["action"], feedback["reward"], **options)
        if slots is None:
            return log
        contexts = contexts.with_category("position", slots)
        return log.replace(reader=Reader(contexts, log.reader.actions, slots))

    def _read_logging_policy(self, source: Any) -> None:
        policy = self.reader.read(source, "logging_policy")
        propensity = np.empty(len(self))
        support = np.empty((len(self), len(self.actions)), bool, order="F")
        for rows in arrays.blocks(*support.shape):
            block = policy.block(rows)
            propensity[rows] = arrays.pick(block, self.played[rows])
            support[rows] = block > 0
        self._require_played(propensity >= SMALLEST_PROPENSITY, propensity, "logging_policy")
        self._set(
            logging_policy=policy,
            propensity=arrays.frozen(propensity),
            support=arrays.frozen(support),
        )

    def _read_propensity(self, propensity: Any, support: Any) -> None:
        if isinstance(propensity, str):
            arrays.choice(propensity, "propensity", ["estimate"])
            propensity = None
        else:
            if np.isscalar(propensity):
                propensity = np.full(len(self), arrays.number(propensity, "propensity", 0, 1))
            propensity = arrays.vector(propensity, "propensity", len(self))
            ok = (propensity >= SMALLEST_PROPENSITY) & (propensity <= 1 + 1e-6)
            self._require_played(ok, propensity, "propensity")
        if support is True or support is np.True_:
            support = np.broadcast_to(True, (len(self), len(self.actions)))
        elif support is not None:
            support = self.reader.mask(support, "support")
            possible = arrays.pick(support, self.played)
            self._require_played(possible, possible, "support", "True")
        self._set(logging_policy=None, propensity=propensity, support=support)

    def _require_played(
        self, ok: Bools, values: Any, name: str, expected: str = "a probability above 0, up to 1,"
    ) -> None:
        if not ok.all():
            row = int(np.argmin(ok))
            raise InputError(
                f"{name}: row {row}, column {self.actions[self.played[row]]!r} is {values[row]}; "
                f"expected {expected} for the action that was played"
            )

    def _set(self, **fields: Any) -> None:
        self.__dict__.update(fields)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("a Log cannot be changed")

    def __len__(self) -> int:
        return len(self.played)

    def __repr__(self) -> str:
        known = "every action's probability" if self.logging_policy else "propensities only"
        columns = self.context.shape[1]
        return f"Log({len(self):,} rows, {columns} columns, {len(self.actions)} actions, {known})"

    @property
    def context(self) -> Floats:
        """The contexts as numbers, with categories as codes."""
        return self.reader.contexts.matrix

    @property
    def actions(self) -> Labels:
        return self.reader.actions.labels

    @property
    def played_labels(self) -> Labels:
        """The actions that were ever played."""
        return tuple(self.actions[a] for a in np.flatnonzero(np.bincount(self.played)))

    @cached_property
    def has_full_support(self) -> bool:
        support = self.support
        return support is not None and bool((support if any(support.strides) else support[0]).all())

    @property
    def support_is_stated(self) -> bool:
        """Whether the support is the user's word, with no logging policy to show it."""
        return self.support is not None and self.logging_policy is None

    @property
    def action(self) -> NDArray[Any]:
        """The label of each row's action."""
        return np.array(self.actions)[self.played]

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the contexts, actions, rewards, propensities, support, weights and clusters."""
        digest = hashlib.sha256(repr((self.actions, self.reader.contexts.schema)).encode())
        rest = (self.propensity, self.support, self.sample_weight, self.cluster)
        for array in (self.context, self.played, self.reward, *rest):
            digest.update(b"-" if array is None else arrays.digest(array))
        return digest.hexdigest()[:16]

    def check_index(self, data: Any, name: str) -> None:
        frames.common_index({name: data}, self._index)

    def read_policy(self, policy: Any, name: str) -> Policy:
        self.check_index(policy, name)
        return self.reader.read(policy, name)

    def replace(self, **fields: Any) -> Log:
        log = copy.copy(self)
        for derived in ("fingerprint", "has_full_support"):
            log.__dict__.pop(derived, None)
        log._set(**fields)
        return log

    def take(self, rows: Ints) -> Log:
        """The log of some of the rows."""
        names = ("played", "reward", "propensity", "support", "sample_weight", "cluster")
        fields = {name: x[rows] for name in names if (x := getattr(self, name)) is not None}
        policy = self.logging_policy and self.logging_policy.take(rows)
        return self.replace(
            reader=self.reader.take(rows), logging_policy=policy, _index=None, **fields
        )

    def as_one_action(self) -> Log:
        played = np.zeros(len(self), np.intp)
        return self.replace(
            reader=Reader(self.reader.contexts, Actions((0,), True)),
            played=played,
            logging_policy=policies.Choices(played, 1),
            propensity=np.ones(len(self)),
            support=np.ones((len(self), 1), bool),
        )

    def admit(self, error: NewActionsError) -> Log:
        """This log with a policy's new actions too, if nothing that the user stated rules them
        out."""
        old = self.reader.actions
        new = error.labels
        if isinstance(old.labels[0], int):
            new = tuple(int(x) if isinstance(x, str) and x.isdecimal() else x for x in new)
        if not old.open or any(type(label) is not type(old.labels[0]) for label in new):
            raise error
        labels = old.labels + new
        check_size(len(self), len(labels))
        actions = Actions(labels, labels == tuple(range(len(labels))), open=True)
        return self.replace(reader=Reader(self.reader.contexts, actions, self.reader.slots))


def _positions(actions: Actions, codes: Ints, seen: Labels) -> Ints:
    try:
        return actions.positions(seen, "action")[codes]
    except NewActionsError as error:
        row = np.argmax(codes == seen.index(error.labels[0]))
        raise InputError(
            f"action: row {row} is {error.labels[0]!r}; expected one of {listing(actions.labels)}. "
            "actions= lists the labels in column order"
        ) from None


def _weights(sample_weight: Any, rows: int) -> Floats:
    weights = arrays.vector(sample_weight, "sample_weight", rows)
    arrays.require(weights >= 0, weights, "sample_weight", "a weight of 0 or more")
    if not weights.any():
        raise InputError("sample_weight is 0 on every row; expected some weight")
    return weights

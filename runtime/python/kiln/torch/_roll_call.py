"""Makes an error on one rank an error on all, where they would have waited for it in a collective.

At a roll call, every rank says through the group's store what it is about to do, or else gives its
error. That takes only the hosts: a collective of its own would mean waiting for the GPU. An error
is its rank's answer to the next roll call, so a call must end with one.
"""

import contextlib
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import torch.distributed as dist

from kiln._errors import Error

_FINE = "fine"

# For each group, the number of roll calls that this rank has answered.
_answered: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()


@contextlib.contextmanager
def together(groups: Sequence[Any], intent: str) -> Iterator[None]:
    """Ends once every rank has ended it with the same intent. Otherwise they all raise.

    The groups are asked in turn, so an error reaches all of a mesh that they span.
    """
    with sharing_errors(groups):
        yield
        for group in filter(_has_store, groups):
            verdict = group.get_group_store().get(_answer(group, intent, None)).decode()
            if verdict != _FINE:
                error = Error(verdict)
                _told(error).add(group.group_name)
                raise error


@contextlib.contextmanager
def sharing_errors(groups: Sequence[Any]) -> Iterator[None]:
    """For work that a roll call will follow. A rank that fails waits for nobody."""
    try:
        yield
    except Exception as error:
        for group in filter(_has_store, groups):
            if group.group_name not in _told(error):
                _told(error).add(group.group_name)
                _answer(group, None, f"failed: {type(error).__name__}: {error}")
        raise


def _answer(group: Any, intent: str | None, failure: str | None) -> str:
    """Returns the key of the verdict, which the last rank to answer gives."""
    store = group.get_group_store()
    number = _answered[group] = _answered.get(group, 0) + 1
    prefix = f"kiln/{number}/"
    if intent is not None:
        first = store.compare_set(prefix + "intent", "", intent).decode()
        failure = None if first == intent else f"is at {intent}, but another is at {first}"
    if failure is not None:
        store.compare_set(prefix + "failure", "", f"rank {dist.get_rank()} {failure}")
    if store.add(prefix + "count", 1) == group.size():
        store.set(prefix + "verdict", store.compare_set(prefix + "failure", "", _FINE))
        # All have answered this one, so none still needs the one before.
        for name in ("intent", "failure", "count", "verdict"):
            store.delete_key(f"kiln/{number - 1}/{name}")
    return prefix + "verdict"


def _has_store(group: Any) -> bool:
    return bool(group.size() > 1 and dist.get_backend(group) not in ("fake", "mpi"))


def _told(error: Exception) -> set[str]:
    """The names of the groups that know of it."""
    names: set[str] = vars(error).setdefault("_kiln_told", set())
    return names

"""Keep small numerical work on one thread."""

from contextlib import AbstractContextManager
from functools import cache

from threadpoolctl import ThreadpoolController


def one_thread() -> AbstractContextManager[object]:
    """On small arrays, threads mostly wait for each other: for minutes, on a busy machine."""
    return _libraries().limit(limits=1)


@cache
def _libraries() -> ThreadpoolController:
    # Finding the libraries is slow, and only those already loaded can be found.
    import sklearn.cluster  # noqa: F401

    return ThreadpoolController()

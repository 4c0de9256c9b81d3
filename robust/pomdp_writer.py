"""Writing models as ``.pomdp``, and policies as ``.alpha`` and ``.pg``."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from treatwise.core.arrays import Floats
from treatwise.core.errors import InputError
from treatwise.core.writing import writing_file, writing_folder
from treatwise.robust.policy import END, Policy
from treatwise.robust.pomdp import Pomdp
from treatwise.robust.pomdp_reader import ROW_TOLERANCE
from treatwise.robust.pomdp_tokens import is_name


def write_pomdp(model: Pomdp, path: str | Path) -> None:
    """Save a model with every digit. Names that the format forbids move to a comment."""
    if model.terminal.any():
        raise InputError(
            "The .pomdp format has no terminal reward, so the file would be a different model. "
            "Set `terminal` to 0 first."
        )
    with writing_file(path) as draft, draft.open("w", encoding="ascii") as file:
        file.writelines(f"{line}\n" for line in _model_lines(model))


def write_policy(policy: Policy, model: Pomdp, stem: str | Path) -> None:
    """Save a policy for `model` as ``stem.alpha`` and ``stem.pg``, numbered alike.

    The vectors are those of the roots, which come first in the graph. With a finite horizon the
    graph goes on to the later steps' nodes, so it holds the whole policy.
    """
    order = np.concatenate([policy.roots, np.setdiff1d(np.arange(len(policy)), policy.roots)])
    graph = policy.renumbered(order, np.argsort(order))
    possible = np.einsum("at,ato->ao", model.transition.sum(axis=1), model.emission) > 0
    links = np.where(possible[graph.treatment], graph.successor, END)
    folder, names = policy_files(stem)
    with writing_folder(folder, names) as draft:
        with (draft / names[0]).open("w") as file:
            for treatment, vector in zip(graph.treatment, policy.alpha, strict=False):
                file.write(f"{treatment}\n{_row(vector)}\n\n")
        with (draft / names[1]).open("w") as file:
            for node, (treatment, row) in enumerate(zip(graph.treatment, links, strict=True)):
                following = " ".join("-" if link == END else str(link) for link in row.tolist())
                file.write(f"{node} {treatment}  {following}\n")


def policy_files(stem: str | Path) -> tuple[Path, list[str]]:
    """The folder and the names of the files that `write_policy` writes."""
    return Path(stem).parent, [f"{Path(stem).name}.{suffix}" for suffix in ("alpha", "pg")]


def _model_lines(model: Pomdp) -> Iterator[str]:
    yield f"discount: {model.discount!r}"
    yield "values: reward"
    axes = {"states": model.states, "actions": model.treatments, "observations": model.observations}
    words = {}
    for field, labels in axes.items():
        named = all(map(is_name, labels))
        words[field] = labels if named else tuple(map(str, range(len(labels))))
        if words[field] != labels:
            yield f"# {field}: {list(labels)!a}"
        yield f"{field}: {' '.join(labels) if named else len(labels)}"
    yield f"start: {_row(_readable(model.start))}"
    transition, emission = _readable(model.transition), _readable(model.emission)
    # A reader weights each reward by its row's probabilities, which may not quite sum to one.
    reward = model.reward / np.einsum("ast,at->as", transition, emission.sum(axis=-1))
    states = words["states"]
    for at, action in enumerate(words["actions"]):
        yield from _matrix_lines(f"T: {action}", transition[at], states, states)
        yield from _matrix_lines(f"O: {action}", emission[at], states, words["observations"])
        yield ""
        for state in reward[at].nonzero()[0]:
            yield f"R: {action} : {states[state]} : * : * {_row(reward[at, [state]])}"


def _matrix_lines(
    head: str, matrix: Floats, rows: Sequence[str], columns: Sequence[str]
) -> Iterator[str]:
    yield ""
    if np.count_nonzero(matrix) > matrix.size / 8:
        yield head
        yield from map(_row, matrix)
    else:
        for row, column in np.argwhere(matrix):
            yield f"{head} : {rows[row]} : {columns[column]} {_row(matrix[row, [column]])}"


def _readable(rows: Floats) -> Floats:
    """Rescale only those rows that a `Pomdp` tolerates and the format does not."""
    totals = rows.sum(axis=-1, keepdims=True)
    refused = (abs(totals - 1) > ROW_TOLERANCE) | (rows.max(axis=-1, keepdims=True) > 1)
    return np.where(refused, rows / totals, rows)


def _row(numbers: Floats) -> str:
    return " ".join(map(repr, numbers.tolist()))

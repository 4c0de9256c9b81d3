"""Reading Cassandra's ``.pomdp`` format."""

import math
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from treatwise.core.arrays import Floats, Ints
from treatwise.core.errors import InputError
from treatwise.core.files import read_text, reading
from treatwise.core.limits import (
    POMDP_BYTES,
    POMDP_CELLS,
    POMDP_ITEMS,
    POMDP_WRITES,
)
from treatwise.robust.pomdp import Pomdp
from treatwise.robust.pomdp_tokens import PREAMBLE, STATEMENTS, Tokens, is_count, is_name

ROW_TOLERANCE = 1e-5
_EVERY = slice(None)
_REWARD_BLOCK = 5_000_000

type _Index = tuple[int | slice, ...]


@dataclass(frozen=True)
class _Axis:
    kind: str
    positions: dict[str, int]

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(self.positions)


def read_pomdp(path: str | Path) -> Pomdp:
    """Load a ``.pomdp`` file. Its actions become treatments, and costs negative rewards."""
    path = Path(path)
    with reading(path):
        POMDP_BYTES.check(path.stat().st_size, f"{path} has", "Use `*` for entries that repeat.")
    return parse_pomdp(read_text(path), str(path))


def parse_pomdp(text: str, source: str = "model") -> Pomdp:
    """Read a model from the text of a ``.pomdp`` file. `source` names it in errors."""
    tokens = Tokens(text, source)
    discount, sign, axes = _preamble(tokens)
    actions, states, observations = axes["actions"], axes["states"], axes["observations"]
    start = _start(tokens, states)
    layouts = {
        "T": (actions, states, states),
        "O": (actions, states, observations),
        "R": (actions, states, states, observations),
    }
    tables = {letter: np.zeros([len(axis) for axis in layouts[letter]]) for letter in "TO"}
    set_at = {letter: np.full((len(actions), len(states)), -1) for letter in "TO"}
    rewards: list[tuple[_Index, Floats | float]] = []
    written = 0
    while tokens.next:
        letter, position = tokens.next, tokens.position
        if letter not in layouts:
            _misplaced(tokens)
        tokens.take()
        index, values = _statement(tokens, letter, layouts[letter], start)
        if letter == "R":
            rewards.append((index, values))
        else:
            written += np.size(tables[letter][index])
            _check_writes(written, source)
            tables[letter][index], set_at[letter][index[:2]] = values, position
    for letter, table in tables.items():
        _check_rows(tokens, letter, table, set_at[letter], actions, states)
    return Pomdp.from_arrays(
        tables["T"],
        tables["O"],
        sign * _expected_reward(rewards, tables["T"], tables["O"], source),
        discount=discount,
        start=start,
        states=states.labels,
        treatments=actions.labels,
        observations=observations.labels,
    )


def _preamble(tokens: Tokens) -> tuple[float, float, dict[str, _Axis]]:
    """The discount, the sign that turns the file's values into rewards, and the three axes."""
    discount, sign, axes = 1.0, 1.0, {}
    missing = list(PREAMBLE)
    while missing:
        field = tokens.next
        if field in PREAMBLE and field not in missing:
            tokens.fail(f"`{field}` is given twice.")
        if field not in missing:
            tokens.unexpected(f"{' and '.join(f'`{name}:`' for name in missing)} first")
        missing.remove(tokens.take())
        tokens.expect(":")
        if field == "discount":
            discount = tokens.number("the discount", fraction=True)
        elif field == "values":
            if tokens.next not in ("reward", "cost"):
                tokens.unexpected("`reward` or `cost`")
            sign = 1.0 if tokens.take() == "reward" else -1.0
        else:
            axes[field] = _axis(tokens, field)
    n_states = len(axes["states"])
    cells = len(axes["actions"]) * n_states * (n_states + len(axes["observations"]))
    POMDP_CELLS.check(cells, f"{tokens.source} needs", "Merge states or actions.")
    return discount, sign, axes


def _axis(tokens: Tokens, field: str) -> _Axis:
    position, names = tokens.position, []
    while is_name(tokens.next):
        names.append(tokens.take())
    if names and tokens.next and tokens.next not in STATEMENTS:
        tokens.unexpected("a name (not a keyword; a letter, then letters, digits, - or _)")
    if not names and not (is_count(tokens.next) and int(tokens.next)):
        tokens.unexpected(f"the names of the {field}, or how many there are")
    count = len(names) or int(tokens.take())
    POMDP_ITEMS.check(count, f"{tokens.where(position)}: `{field}` has", "Is the count mistyped?")
    for name, uses in Counter(names).most_common(1):
        if uses > 1:
            tokens.fail(f"two {field} are named {name!r}.", position + names.index(name))
    labels = names or map(str, range(count))
    return _Axis(field.removesuffix("s"), {name: at for at, name in enumerate(labels)})


def _item(tokens: Tokens, axis: _Axis) -> int | slice:
    word = tokens.next
    if word in axis.positions:
        return axis.positions[tokens.take()]
    if tokens.accept("*"):
        return _EVERY
    if is_count(word) and int(word) < len(axis):
        return int(tokens.take())
    names = ", ".join(axis.labels[:5]) + (", ..." if len(axis) > 5 else "")
    tokens.unexpected(f"one of the {len(axis)} {axis.kind}s ({names})")


def _start(tokens: Tokens, states: _Axis) -> Floats:
    belief, position = np.zeros(len(states)), tokens.position
    if not tokens.accept("start"):
        return belief + 1 / len(states)
    if tokens.next in ("include", "exclude"):
        excluding = tokens.take() == "exclude"
        tokens.expect(":")
        belief[_item(tokens, states)] = 1
        while tokens.next and tokens.next not in STATEMENTS:
            belief[_item(tokens, states)] = 1
        belief = 1 - belief if excluding else belief
        if not belief.any():
            tokens.fail("`start exclude` leaves no state to start in.", position)
        return belief / belief.sum()
    tokens.expect(":")
    if tokens.accept("uniform"):
        return belief + 1 / len(states)
    if is_name(tokens.next):
        belief[_item(tokens, states)] = 1
        if is_name(tokens.next):
            tokens.fail("`start:` takes one state. List several after `start include:`.")
        return belief
    what = "start probabilities (choose states by number with `start include:`)"
    belief = _numbers(tokens, belief.shape, what, fraction=True)
    if abs(belief.sum() - 1) > ROW_TOLERANCE:
        tokens.fail(f"the start probabilities sum to {belief.sum():.7g}, not 1.", position)
    return belief


def _statement(
    tokens: Tokens, letter: str, axes: tuple[_Axis, ...], start: Floats
) -> tuple[_Index, Floats | float]:
    """The cells that a `T`, `O` or `R` statement addresses, and what it puts in them."""
    index: list[int | slice] = []
    while len(index) < len(axes) - 2 or (tokens.next == ":" and len(index) < len(axes)):
        tokens.expect(":")
        index.append(_item(tokens, axes[len(index)]))
    shape, fraction = tuple(map(len, axes[len(index) :])), letter != "R"
    values: Floats | float
    if not shape:
        values = tokens.number("a probability" if fraction else "a reward", fraction=fraction)
    elif fraction and tokens.accept("uniform"):
        values = 1 / shape[-1]
    elif letter == "T" and len(shape) == 2 and tokens.accept("identity"):
        values = np.eye(shape[0])
    elif letter == "T" and len(shape) == 1 and tokens.accept("reset"):
        values = start
    else:
        what = "probabilities" if fraction else "rewards"
        values = _numbers(tokens, shape, what, fraction=fraction)
    return tuple(index), values


def _numbers(tokens: Tokens, shape: tuple[int, ...], what: str, *, fraction: bool) -> Floats:
    count, position = math.prod(shape), tokens.position
    values: list[float] = []
    while len(values) < count:
        if not tokens.next or tokens.next in STATEMENTS:
            size = " x ".join(map(str, shape))
            tokens.fail(f"expected {size} {what}, but found {len(values)}.", position)
        values.append(tokens.number(what, fraction=fraction))
    return np.reshape(values, shape)


def _misplaced(tokens: Tokens) -> None:
    if tokens.next in STATEMENTS:
        tokens.fail(f"`{tokens.next}` may be given only once, before any `T`, `O` or `R`.")
    if tokens.at_number():
        tokens.fail(f"{tokens.next:.40} is one number more than the statement before it takes.")
    tokens.unexpected("`T:`, `O:` or `R:`")


def _check_writes(written: int, source: str) -> None:
    POMDP_WRITES.check(written, f"{source} makes at least", "Remove `*` entries that are replaced.")


def _check_rows(
    tokens: Tokens, letter: str, table: Floats, set_at: Ints, actions: _Axis, states: _Axis
) -> None:
    totals = table.sum(axis=-1)
    faulty = np.argwhere(abs(totals - 1) > ROW_TOLERANCE * (1 + 1e-9))
    if not len(faulty):
        return
    action, state = faulty[0]
    row = f"`{letter}: {actions.labels[action]} : {states.labels[state]}`"
    others = f" ({len(faulty) - 1} more rows are wrong)" if len(faulty) > 1 else ""
    if set_at[action, state] < 0:
        raise InputError(f"{tokens.source}: the row {row} is never given{others}. Add it.")
    message = f"the row {row}, last set here, sums to {totals[action, state]:.7g}, not 1{others}."
    tokens.fail(message, int(set_at[action, state]))


def _expected_reward(
    entries: list[tuple[_Index, Floats | float]], transition: Floats, emission: Floats, source: str
) -> Floats:
    """Average the rewards over next states and observations: (action, state).

    The full table can dwarf the model. So it is built for a few states at a time, and without the
    axes that no entry tells apart.
    """
    n_actions, n_states, n_observations = emission.shape

    def matters(axis: int) -> bool:
        return any(index[axis : axis + 1] != (_EVERY,) for index, _ in entries)

    inner = (n_states if matters(2) else 1, n_observations if matters(3) else 1)
    weights = emission if inner[1] > 1 else emission.sum(axis=-1, keepdims=True)
    written = n_actions * n_states * math.prod(inner)
    sizes = (n_actions, n_states, *inner)
    for index, _ in entries:
        given = [size for size, at in zip(sizes, index, strict=False) if at != _EVERY]
        written += math.prod(sizes) // math.prod(given)
    _check_writes(written, source)

    expected = np.empty((n_actions, n_states))
    height = max(_REWARD_BLOCK // (n_actions * math.prod(inner)), 1)
    for first in range(0, n_states, height):
        rows = slice(first, min(first + height, n_states))
        table = np.zeros((n_actions, rows.stop - first, *inner))
        for (action, state, *rest), values in entries:
            if isinstance(state, slice):
                table[action, :, *rest] = values
            elif first <= state < rows.stop:
                table[action, state - first, *rest] = values
        expected[:, rows] = np.einsum("ast,ato,asto->as", transition[:, rows], weights, table)
    return expected

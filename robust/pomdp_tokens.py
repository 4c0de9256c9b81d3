"""The words of a ``.pomdp`` file, and errors that name their line."""

import math
import re
from itertools import islice
from typing import NoReturn

from treatwise.core.errors import InputError

PREAMBLE = ("discount", "values", "states", "actions", "observations")
STATEMENTS = frozenset({*PREAMBLE, "start", "T", "O", "R"})
_KEYWORDS = STATEMENTS | {"reward", "cost", "uniform", "identity", "reset", "include", "exclude"}
_TOKEN = re.compile(r"[:*]|[^\s:*]+")
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]*")
_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]*)?([eE][+-]?[0-9]+)?")


def is_name(word: str) -> bool:
    return word not in _KEYWORDS and _NAME.fullmatch(word) is not None


def is_count(word: str) -> bool:
    return word.isascii() and word.isdigit() and len(word) < 100


class Tokens:
    """A cursor over the words. Line ends mean nothing, so lines are counted only for errors."""

    def __init__(self, text: str, source: str) -> None:
        self.source = source
        self._text = re.sub(r"#[^\n]*", "", text)
        self._words = [*_TOKEN.findall(self._text), ""]
        self.position = 0

    @property
    def next(self) -> str:
        """The word under the cursor, which is empty at the end of the file."""
        return self._words[self.position]

    def take(self) -> str:
        word = self.next
        self.position += bool(word)
        return word

    def accept(self, word: str) -> bool:
        found = self._words[self.position] == word
        self.position += found
        return found

    def expect(self, word: str) -> None:
        if not self.accept(word):
            self.unexpected(f"`{word}`")

    def at_number(self) -> bool:
        return self.next in ("+", "-") or _NUMBER.fullmatch(self.next) is not None

    def number(self, what: str, *, fraction: bool) -> float:
        """Take a number, which must lie from 0 to 1 if it is a `fraction`."""
        word = self.next
        if word in ("+", "-"):
            self.take()
            word += self.next
        if not _NUMBER.fullmatch(word):
            if _NUMBER.fullmatch(mended := word.replace(".", "0.", 1)):
                self.fail(f"a number needs a digit before its point. Write {mended}.")
            self.unexpected(what)
        value = float(word)
        if fraction and not 0 <= value <= 1:
            self.fail(f"expected {what}, from 0 to 1, but found {word}.")
        if not math.isfinite(value):
            self.fail(f"{word:.40} is too large a number.")
        self.position += 1
        return value

    def where(self, position: int | None = None) -> str:
        """The file and line of a word, by default the one under the cursor."""
        index = min(self.position if position is None else position, len(self._words) - 2)
        word = next(islice(_TOKEN.finditer(self._text), max(index, 0), None), None)
        line = 1 + self._text.count("\n", 0, word.start() if word else 0)
        return f"{self.source}, line {line}"

    def fail(self, message: str, position: int | None = None) -> NoReturn:
        raise InputError(f"{self.where(position)}: {message}")

    def unexpected(self, wanted: str) -> NoReturn:
        found = f"found {self.next[:40]!r}" if self.next else "the file ends"
        self.fail(f"expected {wanted}, but {found}.")

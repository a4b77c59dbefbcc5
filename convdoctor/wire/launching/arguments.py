"""Reading and changing another program's command-line arguments."""

from __future__ import annotations

from collections.abc import Iterator


class Arguments:
    """The words after the program's name. Options end at `--`."""

    def __init__(self, words: list[str]) -> None:
        self.words = words

    def has(self, *names: str) -> bool:
        return any(word.partition("=")[0] in names for word in self.words[: self._end])

    def values(self, *names: str) -> list[str]:
        return [value for _, value in self._occurrences(names)]

    def value(self, *names: str) -> str | None:
        """Return the last value of the option with one of these names."""
        return next(reversed(self.values(*names)), None)

    def remove(self, *names: str) -> None:
        for span, _ in reversed(list(self._occurrences(names))):
            del self.words[span]

    def prepend(self, *words: str) -> None:
        self.words[:0] = words

    def append(self, *words: str) -> None:
        """Add options after all the others."""
        self.words[self._end : self._end] = words

    @property
    def _end(self) -> int:
        return self.words.index("--") if "--" in self.words else len(self.words)

    def _occurrences(self, names: tuple[str, ...]) -> Iterator[tuple[slice, str]]:
        """Yield each `--name VALUE`, `--name=VALUE` and `-nVALUE`."""
        end = self._end
        for index, word in enumerate(self.words[:end]):
            name, equals, value = word.partition("=")
            if word in names:
                if index + 1 < end:
                    yield slice(index, index + 2), self.words[index + 1]
            elif equals and name in names:
                yield slice(index, index + 1), value
            elif word[:2] in names:
                yield slice(index, index + 1), word[2:]

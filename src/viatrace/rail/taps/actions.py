"""Which values of a tap's action mean an entry, and which an exit."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

from viatrace.errors import InputError, option

Values = str | int | Sequence[str | int]

_VERB = r"^(tap|check|touch|swipe|gate|transfer)? ?"
_ENTRY = rf"{_VERB}(in|on|i|entry|enter|entrance|entrada)$|[进入進]站|入場|승차"
_EXIT = rf"{_VERB}(out|off|o|exit|leave|salida|saída)$|出站|出場|하차"


class Actions(NamedTuple):
    """The values that the user names. Where there are none, the usual words count."""

    entry: tuple[str, ...] = ()
    exit: tuple[str, ...] = ()

    @classmethod
    def of(cls, entry: Values, exit: Values) -> Self:
        lists = ([each] if isinstance(each, str | int) else each for each in (entry, exit))
        return cls._make(tuple(str(value).casefold() for value in values) for values in lists)

    def classify(self, values: Iterable[str]) -> dict[str, bool]:
        """Which values mean an entry (true) or an exit (false)."""
        named = dict.fromkeys(self.entry, True) | dict.fromkeys(self.exit, False)
        found = {}
        for value in values:
            word = re.sub(r"[\W_]+", " ", value.casefold()).strip()
            if value.casefold() in named:
                found[value] = named[value.casefold()]
            elif not self.exit and re.search(_EXIT, word):
                found[value] = False
            elif not self.entry and re.search(_ENTRY, word):
                found[value] = True
        return found

    def check(self, name: str, seen: Counter[str]) -> None:
        """Refuse a file in which no tap enters, or none leaves."""
        kinds = set(self.classify(seen).values())
        missing = [
            word for enters, word in ((True, "entry"), (False, "exit")) if enters not in kinds
        ]
        if missing:
            values = ", ".join(f'"{value[:40]}"' for value, _ in seen.most_common(8))
            raise InputError(
                f"{name}: no value of the action column is known to mean an "
                f"{' or an '.join(missing)}. It holds {values or 'nothing'}. Name yours with "
                f"{option('entry', 'VALUE')} and {option('exit', 'VALUE')}."
            )

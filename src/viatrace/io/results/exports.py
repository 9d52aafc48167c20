"""A result's files for other tools."""

from collections.abc import Callable, Iterator, Mapping

Makers = dict[str, Callable[[], bytes]]


class Exports(Mapping[str, bytes]):
    """Files that are each made when asked for, so that only one is in memory."""

    def __init__(self, makers: Makers) -> None:
        self._makers = makers

    def __getitem__(self, name: str) -> bytes:
        return self._makers[name]()

    def __iter__(self) -> Iterator[str]:
        return iter(self._makers)

    def __len__(self) -> int:
        return len(self._makers)

    def __reduce__(self) -> tuple[type, tuple[dict[str, bytes]]]:
        return dict, (dict(self),)

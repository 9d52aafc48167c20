"""Delimited text, read in blocks so that memory stays flat however large the file is.

The `csv` module says what a row is. Polars, many times faster, reads the blocks of one row a line.
"""

import bz2
import codecs
import csv
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import IO, Any

import polars as pl

from viatrace.errors import InputError, option
from viatrace.io.tables.columns import Vocabulary
from viatrace.io.tables.layout import find_layout, header_from, refuse_other_format
from viatrace.io.tables.parts import HEADER_SEARCH_ROWS, LINE, EmptyFileError, unreadable

File = Path | zipfile.Path

BLOCK_BYTES = 12 << 20  # larger blocks are slower: each then takes fresh pages from the system
HEAD_BYTES = 64 << 10
MAX_ROW_BYTES = 64 << 20  # a polyline of a million fixes is a third of this
# What spreadsheets write when they do not write Unicode.
LEGACY_ENCODINGS = ["cp1252", "gb18030", "big5hkscs", "cp932", "cp949", "cp1251", "cp1250"]
_KEEP_BYTES = "surrogateescape"  # carries a legacy encoding through to where it is decoded
_OPENERS: dict[bytes, Any] = {rb"\x1f\x8b": gzip.open, rb"BZh\d": bz2.open, rb"\xfd7zXZ": lzma.open}
_DAMAGE = (OSError, EOFError, UnicodeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


@contextmanager
def open_bytes(file: File) -> Iterator[IO[bytes]]:
    """A file's unpacked content; damage met while reading it is reported as an input fault."""
    try:
        with ExitStack() as stack:
            stream: Any = stack.enter_context(file.open("rb"))
            start = stream.peek(8)
            for magic, opener in _OPENERS.items():
                if re.match(magic, start):
                    stream = stack.enter_context(opener(stream))
            yield stream
    except _DAMAGE as error:
        raise unreadable(file.name, error) from error


class TextPart:
    """A CSV file. The separator and header row are those that show the most known names.

    A file with no such row takes its `names`, if any are given; otherwise its header is blank.
    `preamble` lines at its top are never data.
    """

    crs: str | None = None

    def __init__(
        self,
        file: File,
        vocabulary: Vocabulary,
        encoding: str | None,
        names: str | None = None,
        preamble: int = 0,
    ) -> None:
        self.name = file.name
        self._file = file
        self._encoding = encoding
        with self._open() as stream:
            lines = self._read(stream, HEAD_BYTES).decode().split("\n")[:HEADER_SEARCH_ROWS]
        lines[:preamble] = [""] * preamble
        if not any(line.strip() for line in lines):
            raise EmptyFileError(f"{self.name}: the file is empty.")
        csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
        self._separator, self._header_line, self.header = find_layout(self.name, lines, vocabulary)
        if names and not any(self.header):
            rows = filter(None, map(str.strip, lines[self._header_line :]))
            trailing = all(row.endswith(self._separator) for row in rows)
            self.header = header_from(self.name, len(self.header), names, trailing)
        self.hints_decimal_comma = self._separator == ";"
        padding = "  " if self._separator == " " else f'(^|[{self._separator}]) +"'
        self._padded = any(re.search(padding, line) for line in lines[self._header_line :])

    def chunks(self, positions: Sequence[int], numeric: Collection[int]) -> Iterator[pl.DataFrame]:
        """See `Part.chunks`."""
        # Beside other separators, "1.234" may mean a thousand: that is settled later.
        numeric = numeric if self._separator == "," else ()
        line = self._header_line + 1
        with self._open() as stream:
            for _ in range(self._header_line):
                stream.readline()
            while block := self._read(stream, BLOCK_BYTES // 2):  # room to finish a line
                quick = None if self._padded else self._by_line(block, line, positions, numeric)
                chunk, line = quick or self._by_row(block, line, positions, stream)
                yield chunk

    @contextmanager
    def _open(self) -> Iterator[IO[Any]]:
        """The file's bytes, or its text if it is UTF-16 or UTF-32 or has old Mac line ends."""
        with open_bytes(self._file) as stream:
            head = stream.read(HEAD_BYTES)
            stream.seek(0)
            if b"\0" in head[:256] or head.startswith((codecs.BOM_LE, codecs.BOM_BE)):
                import chardet

                refuse_other_format(self.name, head.decode("latin-1"))
                wide = self._encoding or chardet.detect(head[:256])["encoding"] or ""
                if not re.match(r"(?i)utf.?(16|32)", wide):
                    raise InputError(
                        f"{self.name}: cannot be read as a table: it is not CSV text, Parquet, "
                        "Excel or a GIS layer. Check the order of the arguments and the file's "
                        "ending."
                    )
                yield io.TextIOWrapper(stream, wide)
            else:
                yield stream if b"\n" in head else io.TextIOWrapper(stream, "utf-8", _KEEP_BYTES)

    def _read(self, stream: IO[Any], size: int) -> bytes:
        """`size` bytes or characters and the rest of their last line, as UTF-8."""
        whole = stream.read(size) + (rest := stream.readline(MAX_ROW_BYTES))
        if len(rest) == MAX_ROW_BYTES:
            raise InputError(
                f"{self.name}: a row is longer than {MAX_ROW_BYTES >> 20} MB. "
                "Check that this is a table, with one row a line."
            )
        block: bytes = whole.encode(errors=_KEEP_BYTES) if isinstance(whole, str) else whole
        block = block.removeprefix(codecs.BOM_UTF8)
        with suppress(UnicodeDecodeError):  # the encoding may be meant for another input
            if block.isascii() or block.decode():
                return block
        self._encoding = self._encoding or detect_encoding(block)
        try:
            return block.decode(self._encoding).encode()
        except UnicodeDecodeError as error:
            near = block[max(error.start - 20, 0) : error.end + 20].decode("ascii", "replace")
            raise InputError(
                f"{self.name}: the text near {near!r} is not valid {self._encoding}. "
                f"Save the file as UTF-8, or name its encoding with {option('encoding')}."
            ) from error

    def _by_line(
        self, block: bytes, line: int, positions: Sequence[int], numeric: Collection[int]
    ) -> tuple[pl.DataFrame, int] | None:
        """Polars' parse and the next row's number, or None unless each line is a whole row."""
        extra = len(self.header)  # a column past the header's catches overlong rows
        schema = {str(i): pl.Float64 if i in numeric else pl.String for i in range(extra + 1)}
        try:
            chunk = pl.read_csv(
                block,
                has_header=False,
                separator=self._separator,
                schema=schema,
                columns=[*sorted(positions), extra],
                missing_columns="insert",
            ).with_row_index(LINE, line)
            end = line + chunk.height
            if b'"' in block:  # quotes left open would swallow rows without a word
                last_line = block[block.rfind(b"\n", 0, -1) + 1 :]
                next(self._split([last_line.decode()]))  # raises if it ends inside a value
                if chunk.height != block.count(b"\n", 0, -1) + 1:
                    return None
            doubtful = chunk.drop_in_place(str(extra)).is_not_null()
            if not any(column.dtype == pl.Float64 and not column.has_nulls() for column in chunk):
                named = pl.col(pl.String).str.strip_chars().fill_null("").is_in(["", *self.header])
                no_data = pl.all_horizontal(named, pl.col(pl.Float64).is_null())
                doubtful |= chunk.select(no_data).to_series()
            # Polars does not look past that column, which may be blank in an overlong row.
            cells = block.count(self._separator.encode()) + chunk.height
            uneven = b'"' not in block and cells != chunk.height * extra
            if uneven or doubtful.any():  # ask the csv module, once for each distinct line
                texts = pl.Series([block.decode()]).str.split("\n")[0].head(chunk.height)
                if uneven:
                    doubtful |= texts.str.count_matches(self._separator, literal=True) > extra
                odd = pl.DataFrame([texts.alias("text"), chunk[LINE]]).filter(doubtful)
                rows = odd.unique("text", keep="first", maintain_order=True).iter_rows()
                skip = [t for t, at in rows if not self._is_data(next(self._split([t])), at)]
                chunk = chunk.filter(~texts.is_in(skip))
        except (pl.exceptions.PolarsError, csv.Error):
            return self._by_line(block, line, positions, ()) if numeric else None
        return chunk, end

    def _by_row(
        self, block: bytes, line: int, positions: Sequence[int], stream: IO[Any]
    ) -> tuple[pl.DataFrame, int]:
        """The same for any block. A value that goes on past its end is read on from `stream`."""
        lines = io.StringIO(block.decode(), newline="").readlines()
        more = iter(lambda: self._read(stream, 0).decode(), "")
        reader = self._split(chain(lines, more))
        numbers: list[int] = []
        columns: dict[int, list[str | None]] = {position: [] for position in positions}
        try:
            while reader.line_num < len(lines):
                if self._is_data(cells := next(reader), line):
                    numbers.append(line)
                    for i, column in columns.items():
                        column.append(cells[i] or None if i < len(cells) else None)
                line += 1
        except csv.Error as error:
            raise InputError(
                f"{self.name}, row {line}: a quote is not closed where its value ends. "
                'Close it, or double it ("") if it is part of the value.'
            ) from error
        texts = [pl.Series(str(i), column, pl.String) for i, column in columns.items()]
        return pl.DataFrame([pl.Series(LINE, numbers, pl.UInt32), *texts]), line

    def _split(self, lines: Iterable[str]) -> Any:
        trim = re.compile(f'(?<!")((?:"")*") +(?![^{self._separator}\\r\\n])').sub
        tight = (trim(r"\1", line) if '" ' in line else line for line in lines)  # `"a" ,b`
        return csv.reader(tight, delimiter=self._separator, skipinitialspace=True, strict=True)

    def _is_data(self, cells: list[str], line: int) -> bool:
        """Not a blank row, nor the header again, as where files were joined end to end."""
        width = len(self.header)
        if "".join(cells[width:]).strip():
            raise InputError(
                f"{self.name}, row {line}: {len(cells)} values under {width} column names. "
                f"Put quotes round values that hold {self._separator!r}, such as decimal commas "
                "and geometry."
            )
        if not cells or cells[0].strip() not in ("", *self.header):
            return bool(cells)  # the first cell settles most rows
        given = [cell.strip() for cell in cells if cell.strip()]
        names = [name for name in self.header if name]
        if given != names and sorted(given) == sorted(names):
            raise InputError(
                f"{self.name}, row {line}: the column names come again in another order. "
                "Save each part as a file of its own, and give their folder."
            )
        return given not in ([], names)


def decoded(content: bytes) -> str:
    """A whole file as text, without its byte-order mark."""
    wide = content.startswith((codecs.BOM_LE, codecs.BOM_BE))
    text = content.decode("utf-16" if wide else detect_encoding(content), "replace")
    return text.removeprefix("\ufeff")


def detect_encoding(block: bytes) -> str:
    """UTF-8 if the bytes are valid as that, or else the likeliest legacy encoding."""
    try:
        block.decode()
    except UnicodeDecodeError:
        import chardet

        lines = dict.fromkeys(line for line in block.split(b"\n") if not line.isascii())
        found = chardet.detect(b"\n".join(lines), include_encodings=LEGACY_ENCODINGS)
        return found["encoding"] or "utf-8"
    return "utf-8"

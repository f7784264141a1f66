"""The form in which the names of groups are compared, and the hashes that stand in for them."""

import hashlib
import re
import unicodedata

_NO_VALUE = re.compile(
    r"\W*|-1|n\.?/?a\.?|#n/a|<na>|nan|none|null|nil|unk(nown)?|missing|anon(ymous)?|other|tbd|"
    r"undefined|unspecified|not[ _](available|known|recorded|specified)"
)


def cell_value(cell: str) -> str:
    """'P17' and ' p17' are one value, as are '17' and '17.0'. 'unknown' and the like are ''."""
    value = re.sub(r"(?<=\d)[.,]0+$", "", unicodedata.normalize("NFC", cell).strip().casefold())
    return "" if _NO_VALUE.fullmatch(value) else value


def group_key(name: str, column: str = "") -> int:
    """A 63-bit hash of a group's name, alone or as a cell of some column."""
    header = re.sub(r"[\W_]+", "", column.casefold())
    text = f"{header}\n{cell_value(name) or name.casefold()}"
    return int.from_bytes(hashlib.sha256(text.encode(errors="replace")).digest()[:8]) >> 1

"""The exceptions that stand for a user's mistake."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """A bad setting, file or request. The command prints the message alone and exits with 2."""


class Conflict(UserError):
    """Settings that are each sound, but do not go together. A search skips them."""


def suggestion(word: str, known: Iterable[str], likeness: float = 0.5) -> str:
    """A sentence that offers the nearest known word, if one is near."""
    by_folded = {name.casefold(): name for name in known}
    nearest = get_close_matches(word.casefold(), by_folded, n=1, cutoff=likeness)
    return f" Did you mean {by_folded[nearest[0]]}?" if nearest else ""

"""Which column of a table holds the user, the item, the rating, the time and the label."""

from collections.abc import Iterable, Sequence
from functools import cache

from nlgcl_recbole.host import properties
from nlgcl_recbole.host.errors import UserError
from nlgcl_recbole.host.schema import TableSettings

_ATOMIC_TYPES = ("token", "float", "token_seq", "float_seq")
NO_COLUMN = "none"


def field_name(cell: str) -> str:
    """A header cell without its spaces, or the type that atomic files append."""
    name, _, kind = cell.strip().rpartition(":")
    return name.strip() if kind.lower() in _ATOMIC_TYPES else cell.strip()


def is_atomic(header: Sequence[str]) -> bool:
    return all(field_name(cell) != cell.strip() for cell in header)


def folded(cell: str) -> str:
    return "".join(filter(str.isalnum, field_name(cell).casefold()))


@cache
def _usual_names() -> dict[str, list[list[str]]]:
    return properties.ours("columns")


def named(header: Sequence[str], name: str) -> list[int]:
    exact = [index for index, cell in enumerate(header) if field_name(cell) == field_name(name)]
    loose = [index for index, cell in enumerate(header) if folded(cell) == folded(name) != ""]
    return exact or loose


def _candidates(header: Sequence[str], role: str, settings: TableSettings) -> list[int]:
    chosen = getattr(settings, f"{role}_col")
    if chosen is not None and (
        (found := named(header, chosen)) or settings.insists_on(f"{role}_col")
    ):
        return found
    tiers = _usual_names()[role]
    # An atomic file that uses RecBole's own field name leaves no doubt.
    for names in [tiers[0][:1], *tiers] if is_atomic(header) else tiers:
        if found := [index for index, cell in enumerate(header) if folded(cell) in names]:
            return found
    return []


def names_all(header: Sequence[str], roles: Sequence[str], settings: TableSettings) -> bool:
    return all(_candidates(header, role, settings) for role in roles)


def header_row(rows: Sequence[Sequence[str]], roles: Sequence[str], settings: TableSettings) -> int:
    """The first of the top rows that names most of the `roles`; or else the first full row."""

    def merit(row: Sequence[str]) -> tuple[int, int, int]:
        found = [places for role in roles if (places := _candidates(row, role, settings))]
        # `user_id` is surer than `User`, which a title may hold too.
        sure = sum(folded(row[places[0]]).endswith("id") for places in found)
        return len(found), min(sum(1 for cell in row if cell.strip()), 2), sure

    return max(range(len(rows)), key=lambda index: merit(rows[index]))


def listing(names: Iterable[str]) -> str:
    shown = [repr(name if len(name) < 60 else name[:57] + "...") for name in names]
    return ", ".join(shown[:40]) + (f" and {len(shown) - 40} more" if len(shown) > 40 else "")


def find(
    table: str, header: Sequence[str], role: str, settings: TableSettings, *, required: bool
) -> int | None:
    """The column that plays `role`. `--ROLE_col none` says that no column does."""
    chosen, flag = getattr(settings, f"{role}_col"), f"--{role}_col"
    if chosen == NO_COLUMN and not required:
        return None
    found = _candidates(header, role, settings)
    if len(found) == 1:
        return found[0]
    if found:
        raise UserError(
            f"{table}: more than one column could be the {role}: "
            f"{listing(header[index] for index in found)}. Choose one with {flag}."
        )
    if settings.insists_on(f"{role}_col"):
        raise UserError(f"{table} has no column {chosen!r} ({flag}). It has {listing(header)}.")
    if not required:
        return None
    advice = f"Name it with {flag}."
    if role in ("user", "item"):
        advice = (
            "Name the columns with --user_col and --item_col. If these are values and the file "
            "has no header, add one as its first line, such as user_id,item_id."
        )
    if len(header) == 1:
        advice += " If this is several columns, give --field_separator."
    raise UserError(
        f"{table} has no {role} column that is known by name: {listing(header)}. {advice}"
    )

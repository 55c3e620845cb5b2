"""Which column of a table holds the user, the item, the rating, the time and the outcome."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

from nlgcl_recbole.data.readers.tables import Table
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.settings import properties
from nlgcl_recbole.settings.schema import TableSettings

_ATOMIC_TYPES = ("token", "float", "token_seq", "float_seq")
_LONGEST_NAME = 200
NO_COLUMN = "none"
# Before the name in `--label_col`, for a column in which yes means no interaction.
NOT = "not:"
NO_HEADER = (
    "If the file has no header, name its columns in order, as in --columns user,item,_,time; "
    "or give --columns user,items if each line is a user with that user's items."
)


def field_name(cell: str) -> str:
    """A header cell without its spaces, or the type that atomic files append."""
    name, _, kind = cell.strip().rpartition(":")
    return name.strip() if kind.lower() in _ATOMIC_TYPES else cell.strip()


def is_atomic(header: Sequence[str]) -> bool:
    return all(field_name(cell) != cell.strip() for cell in header)


def folded(cell: str) -> str:
    return "".join(filter(str.isalnum, field_name(cell[:_LONGEST_NAME]).casefold()))


@cache
def _usual_names() -> dict[str, Any]:
    names = properties.ours("columns")
    forms = ("{}", "is{}", "has{}", "was{}", "did{}", "would{}", "{}flag", "{}ind", "{}yn")
    names["label"] = [[form.format(n) for n in tier for form in forms] for tier in names["label"]]
    return names


def tiers(header: Sequence[str], kind: str) -> list[list[int]]:
    """For each list of `columns.yaml` under `kind`, the columns that it names."""
    names = [folded(cell) for cell in header]
    usual = _usual_names().get(kind, ())
    return [[n for n, name in enumerate(names) if name in tier] for tier in usual]


def is_a(name: str, kind: str) -> bool:
    return any(tiers([name], kind))


def hints_at(name: str, role: str) -> bool:
    """Whether the name, or a word in it, speaks of a `label`, a `quantity` or a `time`."""
    parts = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", field_name(name[:_LONGEST_NAME]))
    words, pattern = [part.lower() for part in parts], _usual_names()["hints"][role]
    # A review whose purchase is not verified is a review all the same.
    if role != "time" and ("verified" in words or "id" in words):
        return False
    is_named = is_a(name, role) or (role == "label" and words == ["y"])
    return is_named or any(re.fullmatch(pattern, word, re.VERBOSE) for word in words)


def chosen_name(settings: TableSettings, role: str) -> str | None:
    chosen: str | None = getattr(settings, f"{role}_col")
    return chosen.removeprefix(NOT) if chosen and role == "label" else chosen


def named(header: Sequence[str], name: str) -> list[int]:
    exact = [index for index, cell in enumerate(header) if field_name(cell) == field_name(name)]
    loose = [index for index, cell in enumerate(header) if folded(cell) == folded(name) != ""]
    return exact or loose


def places(header: Sequence[str], names: Iterable[str]) -> dict[str, int]:
    return {name: found[0] for name in names if (found := named(header, name))}


def is_chosen(name: str, role: str, settings: TableSettings) -> bool:
    return bool((chosen := chosen_name(settings, role)) and named([name], chosen))


def candidates(header: Sequence[str], role: str, settings: TableSettings) -> list[int]:
    chosen = chosen_name(settings, role)
    found = [] if chosen is None else named(header, chosen)
    if found or (chosen is not None and settings.insists_on(f"{role}_col")):
        return found
    # An atomic file that uses RecBole's own field name leaves no doubt.
    own = _usual_names().get(role)
    if own and is_atomic(header) and (found := named(header, own[0][0])):
        return found
    return next(filter(None, tiers(header, role)), [])


def names_all(header: Sequence[str], roles: Sequence[str], settings: TableSettings) -> bool:
    return all(candidates(header, role, settings) for role in roles)


def shown(value: object) -> str:
    return repr(value[:57] + "..." if isinstance(value, str) and len(value) >= 60 else value)


def listing(names: Iterable[str]) -> str:
    listed = list(names)
    more = f" and {len(listed) - 40} more" if len(listed) > 40 else ""
    return ", ".join(map(shown, listed[:40])) + more


def find(table: Table, role: str, settings: TableSettings) -> int | None:
    """The column that plays `role`, if any. `--ROLE_col none` says that no column does."""
    is_there = candidates(table.header, role, settings) or settings.insists_on(f"{role}_col")
    is_wanted = chosen_name(settings, role) != NO_COLUMN
    return require(table, role, settings) if is_there and is_wanted else None


def require(table: Table, role: str, settings: TableSettings) -> int:
    header, flag = table.header, f"--{role}_col"
    if len(found := candidates(header, role, settings)) == 1:
        return found[0]
    if found:
        raise UserError(
            f"{table.name}: more than one column could be the {role}: "
            f"{listing(header[index] for index in found)}. Choose one with {flag}."
        )
    lack, advice = f"{role} column that is known by name", [f"Name it with {flag}."]
    if settings.insists_on(f"{role}_col"):
        lack, advice = f"column {chosen_name(settings, role)!r} ({flag})", []
    if role in ("user", "item"):
        advice.append(NO_HEADER)
    if role == "time":
        advice.append("A date and its time of day are given as --time_col DATE,TIME.")
    if len(header) == 1:
        advice.append("If this is several columns, give --field_separator.")
    if "\ufffd" in "".join(header):
        advice.append("The header is not valid text: give --encoding, such as cp1252.")
    raise UserError(" ".join([f"{table.name} has no {lack}. It has {listing(header)}.", *advice]))


def require_ids(table: Table, settings: TableSettings) -> dict[str, int]:
    """The `user` and `item` columns."""
    places = {role: require(table, role, settings) for role in ("user", "item")}
    if places["user"] == places["item"]:
        raise UserError(f"{table.name}: --user_col and --item_col name the same column.")
    return places


def refuse_session_for_person(table: Table, roles: Mapping[str, int]) -> None:
    user, kinds = table.header[roles["user"]], ("not_a_person", "item", "rating", "label", "clock")
    unknown = [
        name
        for index, name in enumerate(table.header if is_a(user, "session") else ())
        if index not in roles.values() and folded(name) and not hints_at(name, "time")
        if not any(is_a(name, kind) for kind in kinds)
    ]
    if unknown:
        raise UserError(
            f"{table.name}: {user!r} is a session, and another column may be the person: "
            f"{listing(unknown)}. Name the person with --user_col, or give --user_col "
            f"{field_name(user)!r} to take each session for a user."
        )

"""What to write in place of RecBole's keys and values that we lack."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from nlgcl_recbole.errors import UserError
from nlgcl_recbole.settings import properties


def refuse_keys(unknown: Iterable[str]) -> None:
    """An old config file has several, so one message names them all."""
    unknown, lines = set(unknown), []
    for group in properties.ours("replaced")["groups"] if unknown else ():
        if keys := [key for key in group["keys"] if key in unknown]:
            lines.append(f"RecBole's {' or '.join(keys)} is not a setting here: {group['use']}.")
    if lines:
        raise UserError("\n".join(lines))


def refuse_eval_args(args: Any) -> None:
    if isinstance(args, Mapping):
        for part, values in properties.ours("replaced")["eval_args"].items():
            for pattern, use in values.items():
                if re.search(rf"\b({pattern})", str(args.get(part))):
                    raise UserError(f"eval_args cannot have the {part} {args[part]}: {use}.")

"""The flags that take lists of ids."""

from typing import Annotated, Any

from nlgcl_recbole.cli.options import text

Asked = Annotated[
    list[str] | None,
    text("ID,ID or a file of ids; or else all. It may be repeated.", metavar="IDS"),
]


def typed(texts: list[str] | None) -> Any:
    """Each use of the flag adds to the list."""
    from nlgcl_recbole.serving.inputs import Typed

    return Typed(texts) if texts else None

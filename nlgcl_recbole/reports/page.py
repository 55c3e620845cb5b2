"""A page that needs no other file and no network, and the files beside it."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from importlib.resources import files
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING

from jinja2 import Template

from nlgcl_recbole.reports.charts import Chart
from nlgcl_recbole.reports.tables import Table
from nlgcl_recbole.store.files import replacing_all

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def rendered(figure: "Figure", kind: str) -> bytes:
    figure.savefig(image := BytesIO(), format=kind, dpi=150)
    return image.getvalue()


def _image(block: "Chart | Figure") -> dict[str, str]:
    if not isinstance(block, Chart):
        block = Chart(block.get_suptitle() or block.axes[0].get_title(), rendered(block, "svg"))
    return {"svg": b64encode(block.svg).decode(), "title": block.title}


def page(title: str, lead: Sequence[str], blocks: Sequence["Table | Chart | Figure"]) -> str:
    source = files(__package__).joinpath("page.jinja").read_text("utf-8")
    shown = [block if isinstance(block, Table) else _image(block) for block in blocks]
    return Template(source, autoescape=True).render(title=title, lead=lead, blocks=shown)


def write_files(folder: Path, contents: Mapping[str, str | bytes | None]) -> None:
    """`None` stands for a file that has no content now, and must not stay from an earlier time."""
    present = {name: content for name, content in contents.items() if content is not None}
    with replacing_all(*(folder / name for name in present)) as partials:
        for partial, content in zip(partials, present.values(), strict=True):
            partial.write_bytes(content.encode() if isinstance(content, str) else content)
    for name in contents.keys() - present.keys():
        (folder / name).unlink(missing_ok=True)

"""`nlgcl similar`."""

import nlgcl_recbole as nl
from nlgcl_recbole.cli import options
from nlgcl_recbole.cli.id_options import Asked, typed


def similar(
    run: options.RunPath,
    items: Asked = None,
    k: options.K = 10,
    allow: options.Allow = None,
    deny: options.Deny = None,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
    threads: options.Threads = None,
    columns: options.Columns = None,
    sheet: options.Sheet = None,
    item_col: options.ItemCol = None,
    missing_ids: options.MissingIds = None,
    encoding: options.Encoding = None,
    field_separator: options.Separator = None,
) -> None:
    """Write each item's nearest items: item_id, similar_item_id, rank, score."""
    nl.load(run, threads=threads).similar(
        typed(items),
        k,
        allow=typed(allow),
        deny=typed(deny),
        out=out or "-",
        overwrite=overwrite,
        **options.table_options(locals()),
    )

"""What each writer that continued a file cut from it, so that earlier readers are not misled."""

from gpulog.format.catalog import Catalog
from gpulog.format.spec import PRIVATE

# They are attributes of this name, which no node has. So the journal and recovery keep them.
_OPENINGS = f"{PRIVATE}/openings"


def row_counts(catalog: Catalog) -> dict[str, int]:
    return {name: node.rows for name, node in catalog.nodes.items()}


def note_opening(catalog: Catalog, token: bytes, before: dict[str, int]) -> None:
    """`token` and `before` are the file's token and its row counts as the writer found them."""
    now = row_counts(catalog)
    cut = {name: now.get(name, 0) for name, rows in before.items() if now.get(name) != rows}
    catalog.set_attr(_OPENINGS, token.decode(), cut)


def rows_kept_since(catalog: Catalog, token: bytes) -> dict[str, int] | None:
    """Each node that was cut since the file had this token, with the rows that always stayed.

    None if the file does not say that it ever had the token.
    """
    openings = catalog.attrs.get(_OPENINGS, {})
    if token.decode() not in openings:
        return None
    kept: dict[str, int] = {}
    for cut in list(openings.values())[list(openings).index(token.decode()) :]:
        kept |= {name: min(rows, kept.get(name, rows)) for name, rows in cut.items()}
    return kept

"""The layout that guessed columns, or those of `--column`, amount to."""

from __future__ import annotations

from convdoctor.hostkit.table_layouts import TableLayout
from convdoctor.layouts.model import AS_SENT_KEYS, Field, Layout, MessageLayout, Writing
from convdoctor.layouts.paths import Path


def layout_of_columns(found: TableLayout) -> Layout:
    paths = {field: Path.of_column(column) for field, column in found.columns.items()}
    role = Field((paths["role"],)) if "role" in paths else None
    if "message" in paths:
        message = MessageLayout(json=paths["message"], role=role)
    else:
        message = MessageLayout(role=role, as_sent={key: paths[key] for key in AS_SENT_KEYS if key in paths})
    return Layout(
        table=found.table,
        conversation=(found.thread,) if found.thread else (),
        order=found.order,
        deleted=found.columns.get("deleted"),
        facts={name: Field((paths[name],)) for name in ("time", "model") if name in paths},
        message=message,
        write=Writing("records"),
    )

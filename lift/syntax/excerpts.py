"""A def's source as its author wrote it, with the defs that it uses."""

from __future__ import annotations

from pathlib import Path

from lift.ir.errors import ProgramError
from lift.syntax.entry import open_entry
from lift.syntax.modules import Definition, load_text


def excerpt(definition: Definition, printed: str) -> str | None:
    """Text that needs none of the user's files; None unless its function is the `printed` one.

    It may not be, since the defs of several files now share one scope.
    """
    imports: dict[str, None] = {}
    texts: dict[Definition, str] = {}

    def gather(current: Definition) -> None:
        module = current.scope.module
        if module.is_library or current in texts:
            return
        if module.is_shipped and current is not definition:
            imports[f'import "{Path(module.source.name).name}"'] = None
            return
        for name in current.uses():
            if other := current.scope.find(name):
                gather(other)
        texts[current] = current.tree.span.text

    gather(definition)
    text = "\n\n".join([*imports, *texts.values()]) + "\n"
    try:
        return text if str(open_entry(load_text(text).entry()).function) == printed else None
    except ProgramError:
        return None

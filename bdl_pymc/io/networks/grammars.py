"""Parsing a text format with lark."""

from functools import cache
from pathlib import Path

import lark

from bdl_pymc.io.files import error_at

STRING = r'"(?:[^"\\\n]|\\.)*+"'


@cache
def _parser(grammar: str) -> lark.Lark:
    return lark.Lark(grammar, parser="lalr", maybe_placeholders=False)


def parse(grammar: str, text: str, path: Path, kind: str) -> lark.Tree:
    try:
        return _parser(grammar).parse(text)
    except lark.UnexpectedInput as error:
        lines = text.split("\n")
        if getattr(getattr(error, "token", None), "type", "") == "$END":
            line, fault = text.rstrip().count("\n") + 1, "the file ends too soon"
        else:
            line = error.line
            found = lines[line - 1][error.column - 1 :][:40]
            fault = (
                f"{found!r} is not expected here. Is a semicolon or a bracket missing before it?"
            )
        raise error_at(path, line, f"Cannot read this as {kind}: {fault.rstrip('.')}") from None

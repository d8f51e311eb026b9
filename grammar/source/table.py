"""Reading the table of weights."""

from __future__ import annotations

import re
from dataclasses import replace

from textir.diagnostics import error_at
from textir.errors import quoted, suggestion
from textir.grammar.document import Mistake
from textir.grammar.reading.interpreter import Interpreter
from textir.grammar.reading.syntax import EntrySyntax, GroupSyntax, Token, ValueSyntax
from textir.grammar.source.patterns import names_of
from textir.grammar.source.syntax import AliasSyntax
from textir.grammar.source.values import TableWeight
from textir.ir import dtypes
from textir.ir.data import TensorData
from textir.storage.weights import FOLDER

DIGEST = re.compile(r'"([0-9a-f]{32})"')


def read_table(
    rows: list[ValueSyntax | AliasSyntax], interpreter: Interpreter
) -> dict[str, TableWeight]:
    """Return the weight of each name. All the names of a shared one give the same."""
    table: dict[str, TableWeight] = {}
    aliases: dict[str, Token] = {}
    for row in rows:
        assert row.name
        try:
            data = None if isinstance(row, AliasSyntax) else _data(row, interpreter)
            for name in names_of(row.name, {}):
                if name in table or name in aliases:
                    message = f"{quoted(name)} is in the table twice"
                    raise Mistake(message, row.name.start, row.name.end)
                if isinstance(row, AliasSyntax):
                    aliases[name] = row.target
                elif data:
                    table[name] = TableWeight(name, data, row.name)
        except Mistake as mistake:
            interpreter.report(mistake.diagnostic)
    for name in list(aliases):
        chain: dict[str, Token] = {}
        while name in aliases:
            chain[name] = aliases.pop(name)
            name = chain[name].value
        if name in table:
            table |= dict.fromkeys(chain, table[name])
        elif chain:
            token = [*chain.values()][-1]
            message = f"no line gives the values of {quoted(name)}{suggestion(name, table)}"
            interpreter.report(error_at(message, token.start, token.end))
    return table


def _data(row: ValueSyntax, interpreter: Interpreter) -> TensorData:
    given = row.data
    if isinstance(given, Token) and given.type == "STRING":
        digest = DIGEST.fullmatch(given.text)
        if not digest or (row.type and row.type.type.elem_type == dtypes.STRING):
            message = "expected the values in { }, or a weight's hash of 32 hex digits"
            raise Mistake(message, given.start, given.end)
        key = Token("STRING", '"location"', given.start)
        place = Token("STRING", f'"{FOLDER}/{digest[1]}"', given.start)
        pair = EntrySyntax(given.start, given.end, key, place)
        row = replace(row, data=GroupSyntax(given.start, given.end, [pair]))
    return interpreter.tensor(row).data

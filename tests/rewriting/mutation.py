"""Find the library's guards that no test needs: `python -m tests.rewriting.mutation [PYTEST ARGS]`.

A guard is one condition of a `where`. Only a test in which it stops a match can depend on it, so
each test is run again without each guard that did, until one fails.
"""

import sys
from pathlib import Path
from unittest import mock

import pytest

from tests.support import ROOT
from textir.grammar.reading.parser import parse_syntax
from textir.grammar.reading.rule_syntax import RuleSyntax, Where
from textir.rewriting.compiling import all_statements
from textir.rewriting.expressions import Formula

OBJECTION = Formula.objection


def guards():
    """Yield each as its file's text and its offset, and as it is shown."""
    for path in sorted((ROOT / "textir" / "rewriting" / "rules").glob("*.rules")):
        text = path.read_text("utf-8")
        for item in parse_syntax(text, "rule_file")[0]:
            body = item.pattern.statements if isinstance(item, RuleSyntax) else [item.body]
            for statement in all_statements(body):
                for guard in statement.conditions if isinstance(statement, Where) else ():
                    line = text.count("\n", 0, guard.start) + 1
                    shown = f"{path.name}:{line}: {text[guard.start : guard.end]}"
                    yield (text, guard.start), shown


class Mutation:
    """A pytest plug-in. `surviving` has the guards without which no test has failed yet."""

    def __init__(self):
        self.surviving = dict(guards())
        self.count = len(self.surviving)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item):
        objecting = {}

        def watched(formula, *arguments):
            if objection := OBJECTION(formula, *arguments):
                objecting[formula.source, formula.expression.start] = True
            return objection

        with mock.patch.object(Formula, "objection", watched):
            result = yield
        for guard in objecting:
            if guard in self.surviving and fails_without(guard, item):
                item.runtest()  # or else it was the repetition that failed
                del self.surviving[guard]
        return result


def fails_without(guard, item):
    def waived(formula, *arguments):
        is_gone = (formula.source, formula.expression.start) == guard
        return None if is_gone else OBJECTION(formula, *arguments)

    with mock.patch.object(Formula, "objection", waived):
        try:
            item.runtest()
        except (Exception, pytest.fail.Exception):
            return True
    return False


if __name__ == "__main__":
    mutation = Mutation()
    status = pytest.main(["-q", *(sys.argv[1:] or [str(Path(__file__).parent)])], [mutation])
    for shown in mutation.surviving.values():
        print(shown)
    print(f"{len(mutation.surviving)} of {mutation.count} guards have no test that needs them")
    sys.exit(status or bool(mutation.surviving))

"""Variables, and the two commands that old scripts put in brackets: `format` and arithmetic `expr`."""

import ast
import math
import operator
import re
from collections.abc import Callable

from harrow.errors import Invalid
from harrow_api.tractor.script import tcl
from harrow_api.tractor.script.statements import MAX_BYTES, TOO_LONG_IN_FULL, Statement, Unsubstituted

BRACKETS = r"\[" + tcl.balanced("[", "]", 3, excluded=r"\n") + r"\]"
MAX_EXPRESSION = 200
ALLOWANCE_PER_TASK = 200  # characters beyond MAX_BYTES, so that a loop can make as many tasks as a job may have

# `$$` is passed over, since it is how a script hides a dollar from the blade.
_VARIABLE = r"\$(?:\$|\{([^{}$]*+)\}|([A-Za-z0-9_]++))"
_VARIABLES = re.compile(_VARIABLE)
_EVERYTHING = re.compile(rf"{_VARIABLE}|{tcl.ESCAPE}|{BRACKETS}|\[")
_ARGUMENT = re.compile(rf'\{{({tcl.SHALLOW})\}}|"((?:[^"\\]++|\\.)*+)"|((?:[^\s\[\\]++|\\.|{BRACKETS})++)')
_CONVERSION = re.compile(r"%([-+ 0]*[0-9]{0,2}(?:\.[0-9]{1,2})?)l?(.?)")
_READERS: dict[str, type] = {"s": str, **dict.fromkeys("diuxXo", int), **dict.fromkeys("feEgG", float)}
_OPERATORS: dict[type, Callable[..., float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda a, b: a // b if type(a) is type(b) is int else a / b,
    ast.Mod: lambda a, b: operator.index(a) % operator.index(b),
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FUNCTIONS: dict[str, Callable[..., float]] = {
    "int": int,
    "double": float,
    "abs": abs,
    "min": min,
    "max": max,
    "round": lambda number: int(number + math.copysign(0.5, number)),
}


def variables_in(text: str) -> list[str]:
    return [braced or bare for braced, bare in _VARIABLES.findall(text)]


class Substitution:
    """Only names that the script defined are replaced. The rest are for the blade's environment."""

    def __init__(self, alfred: bool) -> None:
        self.alfred = alfred
        self.variables: dict[str, str] = {}
        self._room = MAX_BYTES  # a few lines could otherwise double a value until memory is gone

    def apply(self, statement: Statement) -> Statement:
        name, place, words, options = statement
        self._room += ALLOWANCE_PER_TASK * (name == "Task")
        values = {
            option: self.value(value, opaque=option == "-metadata") if isinstance(value, str) else value
            for option, value in options.items()
        }
        return name, place, [self.value(word) for word in words], values

    def value(self, word: str, opaque: bool = False) -> str:
        self._spend(word)
        second_round = self.alfred and not opaque
        if type(word) is Unsubstituted:
            word = self._round(word)
        elif self.variables and "$" in word and not second_round:
            word = _VARIABLES.sub(self._replacement, word)
        return self._round(word) if second_round else word

    def _round(self, text: str) -> str:
        return _EVERYTHING.sub(self._replacement, text)

    def _spend(self, text: str) -> str:
        self._room -= len(text)
        if self._room < 0:
            raise Invalid(TOO_LONG_IN_FULL)
        return text

    def _replacement(self, found: re.Match[str]) -> str:
        text = found[0]
        if text[0] == "$":
            return self._spend(self.variables.get(found[1] or found[2], text))
        if text[0] == "\\":
            return tcl.escaped(text)
        if text == "[":
            raise Invalid(r"a [ is never closed; write \[ for a plain bracket")
        return self._spend(self._command(text[1:-1]))

    def _command(self, text: str) -> str:
        name, *arguments = [
            braced or self._round(quoted or bare) for braced, quoted, bare in _ARGUMENT.findall(text)
        ] or [""]
        try:
            if name == "format" and arguments:
                return _format(arguments[0], arguments[1:])
            if name == "expr":
                return _expr(_VARIABLES.sub(self._replacement, " ".join(arguments)))
        except (ArithmeticError, SyntaxError, TypeError, ValueError, LookupError):
            raise Invalid(f"[{text[:60]}] cannot be worked out; check its numbers and variables") from None
        raise Invalid(rf"[{text[:60]}] would run a command, and only format and expr are read; write \[ for a bracket")


def _format(template: str, arguments: list[str]) -> str:
    def convert(found: re.Match[str]) -> str:
        flags, kind = found.groups()
        if kind == "%":
            return "%"
        return f"%{flags}{kind}" % (_READERS[kind](arguments.pop(0)),)

    return _CONVERSION.sub(convert, template)


def _expr(expression: str) -> str:
    if not re.fullmatch(rf"[-+*/%().,\w\s]{{1,{MAX_EXPRESSION}}}", expression, re.ASCII):
        raise ValueError(expression)
    return str(_arithmetic(ast.parse(expression.strip(), mode="eval").body))


def _arithmetic(node: ast.expr) -> float:
    match node:
        case ast.Constant(value=int() | float() as number):
            return number
        case ast.BinOp():
            return _OPERATORS[type(node.op)](_arithmetic(node.left), _arithmetic(node.right))
        case ast.UnaryOp():
            return _OPERATORS[type(node.op)](_arithmetic(node.operand))
        case ast.Call(func=ast.Name(id=name), keywords=[]):
            return _FUNCTIONS[name](*map(_arithmetic, node.args))
    raise ValueError(node)

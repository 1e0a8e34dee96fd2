"""The grammar of PTX. What the instructions mean is left to `lowering`."""

import math
import re
from collections.abc import Callable
from typing import TypeVar

from tcsim.isa.errors import NotModelled
from tcsim.ptx.text.tokens import MAX_NESTING, Tokens
from tcsim.ptx.text.tree import (
    TYPE_BYTES,
    Address,
    Block,
    Function,
    Group,
    Label,
    Name,
    Operand,
    Statement,
    Unit,
    Variable,
)

Item = TypeVar("Item")

MAX_VARIABLE_BYTES = 1 << 31
_MAX_NUMBER = (1 << 32) - 1
_SPACES = ".reg", ".param", ".shared", ".global", ".const", ".local"
_LINKAGES = ".visible", ".extern", ".weak", ".common"
_OPAQUE = ".texref", ".samplerref", ".surfref"
_LOC = re.compile(r"\.loc\s+(\d{1,9})\s+(\d{1,9})\b")
_FILE = re.compile(r'\.file\s+(\d{1,9})\s+((?:"[^"]*"\s*)+)')


def parse(text: str, name: str) -> Unit:
    return _Parser(text, name).unit()


class _Parser(Tokens):
    def unit(self) -> Unit:
        self.result = Unit(self.name)
        self.location: tuple[int, int] | None = None
        if self.text != ".version":
            raise self.unexpected(".version, with which PTX starts,")
        while self.kind != "end":
            self._top_level()
        if not self.result.target:
            raise self.error("the file ends with no .target")
        return self.result

    def _top_level(self) -> None:
        if self._noted():
            return
        if self.accept(".version"):
            self.expression()
        elif self.accept(".target"):
            self.result.target_line, self.result.target = self.line, self._separated(self.word)[0]
        elif self.accept(".address_size"):
            if self.integer() != 64:
                raise NotModelled(f"{self.name}, line {self.line}: addresses must have 64 bits.")
        elif self.accept(".alias"):
            alias, original = self.word(), self.accept(",") and self.word()
            if original not in self.result.functions:
                raise self.error(f"{alias} is an alias of no function")
            self.result.functions[alias] = self.result.functions[str(original)]
            self.expect(";")
        else:
            linkage = self.take() if self.text in _LINKAGES else ""
            if self.text in (".entry", ".func"):
                self._function()
            elif self.text in _SPACES:
                self.result.variables += self._declarations(linkage == ".extern")
            else:
                raise self.unexpected("a kernel, a function or a variable")

    def _noted(self) -> bool:
        """Takes a directive that may stand anywhere."""
        if self.accept(".pragma"):
            while self.kind == "string" or self.text == ",":
                self.take()
            self.expect(";")
            return True
        if self.kind != "place":
            return False
        if place := _LOC.match(self.text):
            self.location = int(place[1]), int(place[2])
        elif file := _FILE.match(self.text):
            self.result.files[int(file[1])] = "/".join(re.findall('"([^"]*)"', file[2]))
        else:
            raise self.unexpected("a file's number, and then a line or a name,")
        self.take()
        return True

    def _separated(self, item: Callable[[], Item], closing: str = "") -> list[Item]:
        if closing and self.accept(closing):
            return []
        items = [item()]
        while self.accept(","):
            items.append(item())
        if closing:
            self.expect(closing)
        return items

    def _function(self) -> None:
        line, is_entry = self.line, self.take() == ".entry"
        self._skip_attribute()
        results = self._parameters()
        name, parameters, tuning = self.word(), self._parameters(), {}
        while self.kind == "dotted":
            if not self._noted():
                directive, given = self.take()[1:], self.kind == "number"
                numbers = self._separated(lambda: self.integer(_MAX_NUMBER)) if given else []
                tuning[directive] = tuple(numbers)
        while self._noted():
            pass
        self.location = None
        body = None if self.accept(";") else self._block(0)
        known = self.result.functions.get(name)
        if known and known.body and body:
            raise self.error(f"{name} is defined at line {known.line} already", line)
        if body or not known:
            function = Function(name, line, is_entry, results, parameters, tuning, body)
            self.result.functions[name] = function

    def _skip_attribute(self) -> None:
        if self.accept(".attribute"):
            self.expect("(")
            depth = 1
            while depth and self.kind != "end":
                depth += {"(": 1, ")": -1}.get(self.take(), 0)

    def _parameters(self) -> tuple[Variable, ...]:
        if not self.accept("("):
            return ()
        return tuple(self._separated(lambda: self._declarator(*self._head(), False), ")"))

    def _declarations(self, external: bool) -> list[Variable]:
        head = self._head()
        return self._separated(lambda: self._declarator(*head, external), ";")

    def _head(self) -> tuple[str, str, int, int]:
        """The space, the type, the alignment and the vector's length."""
        if self.text not in _SPACES:
            raise self.unexpected("a declaration")
        space, type, alignment, length, pointer = self.take()[1:], "", 0, 1, False
        while self.kind == "dotted":
            if self.text == ".attribute":
                self._skip_attribute()
            elif self.accept(".align"):
                given = self.plain_integer(1 << 20)
                if given.bit_count() != 1:
                    raise self.error(f"an alignment of {given} bytes is no power of two")
                alignment = alignment if pointer else given
            elif self.text in (".v2", ".v4", ".v8"):
                length = int(self.take()[2:])
            elif self.text == ".ptr" or (pointer and self.text in _SPACES):
                pointer = bool(self.take())
            elif self.text[1:] in TYPE_BYTES and not type:
                type = self.take()[1:]
            elif self.text in _OPAQUE:
                raise NotModelled(f"{self.name}, line {self.line}: tcsim has no {self.text}.")
            else:
                break
        if not type:
            raise self.unexpected("a type")
        return space, type, max(alignment, TYPE_BYTES[type] * length), length

    def _declarator(
        self, space: str, type: str, alignment: int, length: int, external: bool
    ) -> Variable:
        line, name, numbered, shape = self.line, self.word(), None, []
        if self.accept("<"):
            numbered = self.plain_integer(_MAX_NUMBER)
            self.expect(">")
        while self.accept("["):
            shape.append(0 if self.text == "]" else self.integer(MAX_VARIABLE_BYTES))
            self.expect("]")
        initial = self._initial(0) if self.accept("=") else None
        if shape[:1] == [0] and isinstance(initial, Group):
            shape[0] = len(initial.items)
        shape += [length] * (length > 1)
        if len(shape) > MAX_NESTING or math.prod(shape) * TYPE_BYTES[type] > MAX_VARIABLE_BYTES:
            raise self.error(f"{name[:80]} has over {MAX_VARIABLE_BYTES:,} bytes", line)
        return Variable(
            name, space, type, line, alignment, tuple(shape), numbered, external, initial
        )

    def _initial(self, depth: int) -> Operand:
        """generic(x) and a byte's mask, such as 0xFF00(x), become lists that start with them."""
        self._limit(depth)
        if self.accept("{"):
            return Group("{", tuple(self._separated(lambda: self._initial(depth + 1), "}")))
        if self.peek() == "(" and self.kind in ("word", "number"):
            applied = Name(self.take()) if self.kind == "word" else self.expression()
            self.expect("(")
            inner = self._initial(depth + 1)
            self.expect(")")
            return Group("(", (applied, inner, self._offset()))
        return self._operand(depth)

    def _limit(self, depth: int) -> None:
        if depth > MAX_NESTING:
            raise self.error(f"brackets are nested over {MAX_NESTING} deep")

    def _block(self, depth: int) -> Block:
        self._limit(depth)
        self.expect("{")
        block = Block()
        while not self.accept("}"):
            if self.kind == "word" and self.peek() == ":":
                block.items.append(self._label())
            elif self.kind == "word" or self.text == "@":
                block.items.append(self._statement())
            elif self.text == "{":
                block.items.append(self._block(depth + 1))
            elif self.text in _SPACES or self.text == ".extern":
                block.items += self._declarations(self.accept(".extern"))
            elif not (self._noted() or self.accept(";")):
                raise self.unexpected("an instruction or '}'")
        return block

    def _label(self) -> Label:
        line, name, _ = self.line, self.take(), self.take()
        if self.accept(".branchtargets"):
            return Label(name, line, tuple(self._separated(lambda: Name(self.word()), ";")))
        if self.text in (".callprototype", ".calltargets"):  # the call that uses it is refused
            while self.kind != "end" and self.take() != ";":
                pass
        return Label(name, line)

    def _statement(self) -> Statement:
        guard = None
        if self.accept("@"):
            negated = self.accept("!")
            guard = Name(self.word("a predicate"), 0, negated)
        line, opcode = self.line, self.word("an instruction")
        while self.kind == "dotted":
            opcode += self.take()
        calls = opcode.startswith("call")
        operands = self._separated(lambda: self._operand(0, calls), ";")
        return Statement(opcode, tuple(operands), guard, line, self.location)

    def _offset(self) -> int:
        if self.text not in ("+", "-"):
            return 0
        offset = self.expression()
        if not isinstance(offset, int):
            raise self.error("an offset must be an integer")
        return offset

    def _operand(self, depth: int, calls: bool = False) -> Operand:
        self._limit(depth)
        if self.kind == "word" and self.text != "WARP_SZ":
            name = Name(self.take(), self._offset())
            return Group("|", (name, Name(self.word()))) if self.accept("|") else name
        if self.text == "!" and self.peek()[:1] not in "0123456789(!":
            self.take()
            return Name(self.word("a predicate"), 0, True)
        if self.text == "{" or (calls and self.text == "("):
            bracket = self.take()
            items = self._separated(lambda: self._operand(depth + 1), {"{": "}", "(": ")"}[bracket])
            return Group(bracket, tuple(items))
        if not self.accept("["):
            return self.expression()
        place, *rest = self._separated(lambda: self._operand(depth + 1))
        self.expect("]")
        if isinstance(place, Name) and not place.negated:
            return Address(Name(place.text), place.offset, tuple(rest))
        if isinstance(place, int):
            return Address(None, place, tuple(rest))
        raise self.error("an address is a name or a number, with an offset if need be")

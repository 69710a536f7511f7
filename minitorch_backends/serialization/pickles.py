"""Reading a pickle as data. The `pickle` module trusts the sizes in its input, so the opcodes are run here."""

import pickletools
from collections.abc import Callable, Mapping, Sized
from typing import IO, Any

from minitorch_backends.serialization.reading import FileFormatError, parsing, quoted

MAX_STEPS = 4_000_000
_MAX_KEY_LENGTH = 100

_LITERALS = {
    "INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "FLOAT", "BINFLOAT", "UNICODE", "BINUNICODE", "BINUNICODE8",
    "SHORT_BINUNICODE", "BINSTRING", "SHORT_BINSTRING", "BINBYTES", "BINBYTES8", "SHORT_BINBYTES",
}  # fmt: skip
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_EMPTY: dict[str, Callable[[], Any]] = {"EMPTY_LIST": list, "EMPTY_DICT": dict, "EMPTY_SET": set}
_SCALARS = (type(None), bool, int, float, str, bytes)


def plain_key(key: Any) -> Any:
    """A key of a dict or a set. Hashing nested tuples can take any amount of time and stack."""
    parts = key if type(key) is tuple and len(key) <= _MAX_KEY_LENGTH else (key,)
    if not all(type(part) in _SCALARS for part in parts):
        raise FileFormatError("the pickle has a key that is not a number, a string or a tuple of those")
    return key


def _size(value: Any, levels: int) -> int:
    """How many items a call may read in `value`, down to those of a tensor's shape among a nested call's arguments."""
    if not isinstance(value, Sized):
        return 0
    if levels == 1 or not isinstance(value, tuple | list):
        return len(value)
    total = len(value)
    for part in value:
        if (total := total + _size(part, levels - 1)) > MAX_STEPS:
            break
    return total


def read_pickle(file: IO[bytes], names: Mapping[str, Any], persistent: Callable[[Any], Any]) -> Any:
    """The next pickle in `file`, which may refer to `names` alone. `persistent` looks up its outside references."""
    machine = _Machine(names, persistent)
    with parsing("the pickle"):
        for opcode, argument, _ in pickletools.genops(file):
            machine.run(opcode.name, argument)
        [result] = machine.stack
    return result


class _Machine:
    def __init__(self, names: Mapping[str, Any], persistent: Callable[[Any], Any]) -> None:
        self._names, self._persistent = names, persistent
        self.stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}
        self._steps = 0

    def _take(self, count: int | None = None) -> list[Any]:
        """Remove the last `count` values, or those since the last mark."""
        start = self._marks.pop() if count is None else len(self.stack) - count
        if start < 0:
            raise ValueError("an opcode has too few values")
        values, self.stack[start:] = self.stack[start:], []
        return values

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise FileFormatError(f"a pickle may take {MAX_STEPS} steps to read, and this one takes more")

    def _named(self, module: Any, name: Any) -> Any:
        if (full_name := ".".join((module, name))) not in self._names:
            raise FileFormatError(
                f"the pickle names {quoted(full_name)}, which is not a tensor or a plain container. Code is never run "
                "from a file. In PyTorch, save a state_dict() of tensors and plain values."
            )
        return self._names[full_name]

    def run(self, opcode: str, argument: Any) -> None:
        self._spend(1)
        stack = self.stack
        match opcode:
            case _ if opcode in _LITERALS:
                stack.append(argument)
            case _ if opcode in _CONSTANTS:
                stack.append(_CONSTANTS[opcode])
            case _ if opcode in _EMPTY:
                stack.append(_EMPTY[opcode]())
            case "PUT" | "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                self._memo[len(self._memo) if argument is None else argument] = stack[-1]
            case "GET" | "BINGET" | "LONG_BINGET":
                stack.append(self._memo[argument])
            case "MARK":
                self._marks.append(len(stack))
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(self._take(None if opcode == "TUPLE" else int(opcode[-1]))))
            case "APPEND" | "APPENDS":
                items = self._take(1 if opcode == "APPEND" else None)
                list.extend(stack[-1], items)
            case "SETITEM" | "SETITEMS":
                items = self._take(2 if opcode == "SETITEM" else None)
                if not isinstance(stack[-1], dict):
                    raise ValueError("items are set in something that is not a dict")
                for key, value in zip(items[::2], items[1::2], strict=True):
                    stack[-1][plain_key(key)] = value
            case "ADDITEMS":
                items = self._take()
                set.update(stack[-1], map(plain_key, items))
            case "GLOBAL":
                stack.append(self._named(*argument.split(" ")))
            case "STACK_GLOBAL":
                stack.append(self._named(*self._take(2)))
            case "REDUCE":
                # The only callables that a pickle can get hold of are those in `names`.
                function, arguments = self._take(2)
                self._spend(_size(arguments, 3))
                stack.append(function(*arguments))
            case "BUILD":
                # A state dict has one attribute, with the versions of PyTorch's modules, which mean nothing here.
                if not isinstance(self._take(1)[0], dict) or not isinstance(stack[-1], dict):
                    raise ValueError("attributes are set on something that is not a dict")
            case "BINPERSID":
                stack.append(self._persistent(stack.pop()))
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _:
                raise FileFormatError(f"the pickle uses {opcode}, which tensors and plain containers do not need")

"""The version of PyTorch whose API this package has."""

import operator
from collections.abc import Callable
from typing import Any

from packaging.version import InvalidVersion, Version

VERSION = "2.13.0+minitorch"


def _comparison(compare: Callable[[Any, Any], Any]) -> Callable[[str, Any], Any]:
    def method(self: str, other: Any) -> Any:
        if not isinstance(other, str | tuple | list | Version):
            return NotImplemented
        try:
            text = ".".join(map(str, other)) if isinstance(other, tuple | list) else str(other)
            return compare(Version(self), Version(text))
        except InvalidVersion:
            return compare(str(self), other)

    return method


class TorchVersion(str):
    """A string that compares as a version, with other strings and with tuples."""

    __slots__ = ()
    __lt__, __le__, __eq__ = _comparison(operator.lt), _comparison(operator.le), _comparison(operator.eq)
    __gt__, __ge__, __ne__ = _comparison(operator.gt), _comparison(operator.ge), _comparison(operator.ne)
    __hash__ = str.__hash__

"""Running one scenario on both libraries, which must report the same."""

import minitorch_backends as mt


def outcome(function, *args, **kwargs):
    try:
        return function(*args, **kwargs)
    except (AssertionError, TypeError, ValueError, RuntimeError) as error:
        return next(cls for cls in type(error).__mro__ if cls.__module__ == "builtins")


def described(lib, value):
    if isinstance(value, lib.Tensor):
        return type(value).__name__, value.tolist(), value.requires_grad
    if isinstance(value, tuple | list):
        return [described(lib, part) for part in value]
    return value


def differences(ours, theirs, path=""):
    if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        for place, pair in enumerate(zip(ours, theirs, strict=True)):
            yield from differences(*pair, f"{path}[{place}]")
    elif ours != theirs:
        yield f"{path}: {ours} here, and {theirs} in PyTorch"


def compare(run, torch):
    ours, theirs = (described(lib, run(lib)) for lib in (mt, torch))
    assert not (found := list(differences(ours, theirs))), "\n".join(found)

import pytest

import minitorch_backends as mt
from minitorch_backends.cli import main
from minitorch_backends.cpu.numpy_backend import NumpyBackend


class WrongSine(NumpyBackend):
    def sin(self, x):
        return self.mul(super().sin(x), 1.01)


def check(capsys, *arguments):
    status = main(["check", *arguments])
    captured = capsys.readouterr()
    return status, captured.out.splitlines(), captured.err


@pytest.mark.parametrize(("spec", "relu"), [("numpy", "default"), ("cpu", "native"), ("fusion(cpu)", "native")])
def test_each_op_is_native_or_default(capsys, spec, relu):
    status, lines, _ = check(capsys, spec, "--quick", "--dtype", "float32", "--op", "relu", "sin", "searchsorted")
    assert status == 0
    assert [line.split()[:2] for line in lines[:2]] == [["sin", "native"], ["relu", relu]]
    assert lines[-1].endswith(" default, 0 wrong")


def test_it_names_the_ops_that_are_left_on_the_host(capsys):
    class OwnValues(NumpyBackend):
        protocol = 2

        def svdvals(self, x, is_complex):
            return NumpyBackend().svdvals(x, is_complex)

        def eigvalsh(self, x, upper, is_complex):
            return (super() if is_complex else NumpyBackend()).eigvalsh(x, upper, is_complex)

    mt.register_backend("own-values", OwnValues)
    ops = "svdvals", "eigvalsh", "geqrf", "exp"
    status, lines, _ = check(capsys, "own-values", "--quick", "--dtype", "float32", "--op", *ops)
    assert (status, lines[-2]) == (0, "left on the host, to NumPy and SciPy: eigvalsh (in part), geqrf")


def test_a_wrong_op_is_shown_and_fails_the_command(capsys):
    mt.register_backend("wrong-sine", WrongSine)
    status, lines, _ = check(capsys, "wrong-sine", "--quick", "--op", "sin", "exp")
    assert status == 1 and lines[-1] == "1 native, 0 default, 1 wrong"
    assert lines[1].split()[:2] == ["sin", "wrong"] and "relative 0.01" in lines[2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nothing"], "unknown backend 'nothing'"),
        (["cpu", "--op", "plus"], "no op named 'plus'"),
        (["cpu", "--op", "exp", "--dtype", "bool"], "none of these ops"),
    ],
)
def test_nothing_to_check_is_an_error(capsys, arguments, message):
    status, lines, error = check(capsys, *arguments)
    assert (status, lines) == (2, []) and message in error

"""What each public function does with complex tensors. The first complex value that a program meets imports this."""

from minitorch_backends.core import calling, routing
from minitorch_backends.functions.complex_rules.router import route_complex

calling.load(__name__)
routing.switch_on(route_complex, rank=20, floats=False)

"""The layers that reshape, pad or resize, under the module name that stored pickles hold."""

# ruff: noqa: F403
from minitorch_backends.nn.modules.flatten import *
from minitorch_backends.nn.modules.fold import *
from minitorch_backends.nn.modules.padding import *
from minitorch_backends.nn.modules.pixelshuffle import *
from minitorch_backends.nn.modules.upsampling import *

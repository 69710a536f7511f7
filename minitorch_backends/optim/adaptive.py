"""The names under which stored pickles know these optimizers."""

from minitorch_backends.optim.adadelta import Adadelta
from minitorch_backends.optim.adagrad import Adagrad
from minitorch_backends.optim.rmsprop import RMSprop

__all__ = ["Adadelta", "Adagrad", "RMSprop"]

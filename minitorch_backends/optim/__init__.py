"""Optimizers and learning-rate schedules."""

from minitorch_backends.optim import adaptive as adaptive
from minitorch_backends.optim import lr_scheduler, swa_utils
from minitorch_backends.optim._adafactor import Adafactor
from minitorch_backends.optim._muon import Muon
from minitorch_backends.optim._swapping import swap_in_optimizer_params_and_state
from minitorch_backends.optim.adadelta import Adadelta
from minitorch_backends.optim.adagrad import Adagrad
from minitorch_backends.optim.adam import Adam
from minitorch_backends.optim.adamax import Adamax
from minitorch_backends.optim.adamw import AdamW
from minitorch_backends.optim.asgd import ASGD
from minitorch_backends.optim.lbfgs import LBFGS
from minitorch_backends.optim.nadam import NAdam
from minitorch_backends.optim.optimizer import Optimizer
from minitorch_backends.optim.radam import RAdam
from minitorch_backends.optim.rmsprop import RMSprop
from minitorch_backends.optim.rprop import Rprop
from minitorch_backends.optim.sgd import SGD
from minitorch_backends.optim.sparse_adam import SparseAdam

__all__ = [
    "ASGD",
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adafactor",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Muon",
    "NAdam",
    "Optimizer",
    "RAdam",
    "RMSprop",
    "Rprop",
    "SparseAdam",
    "lr_scheduler",
    "swa_utils",
    "swap_in_optimizer_params_and_state",
]

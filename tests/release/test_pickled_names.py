"""A pickle names a class or function by the module that defined it when the pickle was written."""

import pickle
from pathlib import Path

HOMES = Path(__file__).with_name("first_release_homes.txt")


def test_every_name_that_the_first_release_could_pickle_still_loads():
    missing = []
    for module, name in map(str.split, HOMES.read_text().splitlines()):
        try:
            assert callable(pickle.loads(f"c{module}\n{name}\n.".encode()))
        except (AttributeError, ImportError):
            missing.append(f"{module}.{name}")
    assert missing == []

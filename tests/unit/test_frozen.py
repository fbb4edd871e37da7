from dataclasses import dataclass, field, replace
from itertools import product

from core.frozen import frozen


def shapes(decorator):
    @decorator
    class Point:
        x: int
        label: str = field(default="", compare=False)
        token: str = field(default="", repr=False)

    @decorator
    class Same(Point):
        pass

    @decorator
    class Empty:
        pass

    return [Point(1), Point(1, "a"), replace(Point(1), token="secret"), Point(2), Same(1), Empty(), Empty(), (1, "")]


def test_it_compares_hashes_and_prints_as_the_stock_one_does():
    def behaviour(values):
        equal = [one == other for one, other in product(values, repeat=2)]
        return equal, len(set(values)), [repr(each).removeprefix("shapes.<locals>.") for each in values]

    assert behaviour(shapes(frozen)) == behaviour(shapes(dataclass(frozen=True)))

from dataclasses import FrozenInstanceError, replace

import pytest

from gisfarm.frozen import frozen


@frozen
class Point:
    x: int
    name: str = "a"


@frozen
class Corner(Point):
    pass


def test_it_is_compared_hashed_and_shown_like_a_dataclass():
    assert Point(1) == Point(1, "a") != Point(1, "b")
    assert Point(1) != Corner(1)
    assert len({Point(1), Point(1), Point(2)}) == 2
    assert repr(replace(Corner(1), x=2)) == "Corner(x=2, name='a')"


def test_it_cannot_be_changed():
    with pytest.raises(FrozenInstanceError):
        Point(1).x = 2

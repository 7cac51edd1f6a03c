import dataclasses
import inspect
import pickle
from dataclasses import FrozenInstanceError

import pytest

from gisfarm.frozen import field, frozen, mutable, replace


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


@mutable
class Path:
    points: list[Point] = field(default_factory=list)


def test_a_mutable_one_has_defaults_of_its_own():
    first, second = Path(), Path()
    first.points.append(Point(1))
    assert first != second == Path([])
    second.points = [Point(1)]
    assert first == second
    with pytest.raises(TypeError, match="unhashable"):
        hash(first)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (Point, "missing 1 required positional argument: 'x'"),
        (lambda: Point(1, x=2), "multiple values for argument 'x'"),
        (lambda: Point(1, "a", 3), "but 4 were given"),
        (lambda: replace(Point(1), y=2), "unexpected keyword argument 'y'"),
    ],
)
def test_wrong_arguments_are_refused(make, cause):
    with pytest.raises(TypeError, match=cause):
        make()


def test_the_standard_library_takes_it_for_a_dataclass():
    assert dataclasses.replace(Corner(1), name="b") == Corner(1, "b")
    assert dataclasses.asdict(Path([Point(1)])) == {"points": [{"x": 1, "name": "a"}]}
    assert str(inspect.signature(Corner)) == "(x: int, name: str = 'a') -> None"
    assert pickle.loads(pickle.dumps(Corner(1))) == Corner(1)


def test_a_program_can_extend_it():
    @dataclasses.dataclass(frozen=True)
    class Solid(Point):
        z: int = 0

    class Noted(Point):
        def __init__(self, note):
            super().__init__(1)
            self.note = note

    assert replace(Solid(1, z=3), x=2) == Solid(2, "a", 3)
    assert list(inspect.signature(Solid).parameters) == ["x", "name", "z"]
    assert dataclasses.replace(Solid(1), z=2).z == 2
    assert Noted("mine").note == "mine"


@pytest.mark.parametrize("is_frozen", [True, False])
def test_it_behaves_as_the_same_standard_dataclass_does(is_frozen):
    def behaviour(define, field, replace):
        @define
        class Base:
            x: int
            y: tuple = field(default_factory=tuple, metadata={"help": "why"})

        @define
        class Mixin:
            z: str = field(default="z")

        @define
        class Both(Mixin, Base):
            def __post_init__(self):
                if self.x < 0:
                    raise ValueError

        one = Both(1, z="a")
        for attempt in (
            lambda: [repr(each) for each in (one, Both(2, (3,), "b"), replace(one, x=5))],
            lambda: (one == Both(1, (), "a"), one == Both(1), one == (1, (), "a"), Both.z),
            lambda: [(f.name, f.type, dict(f.metadata)) for f in dataclasses.fields(Both)],
            lambda: (str(inspect.signature(Both)), hash(one)),
            lambda: Both.y,
            lambda: Both(),
            lambda: replace(one, x=-1),
            lambda: (setattr(one, "x", 2), one.x),
            lambda: setattr(one, "other", 2),
            lambda: delattr(one, "x"),
        ):
            try:
                yield attempt()
            except Exception as error:
                yield type(error)

    standard = dataclasses.dataclass(frozen=is_frozen), dataclasses.field, dataclasses.replace
    ours = frozen if is_frozen else mutable, field, replace
    assert list(behaviour(*ours)) == list(behaviour(*standard))

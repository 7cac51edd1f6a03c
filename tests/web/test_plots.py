from hypothesis import given
from hypothesis import strategies as st

from gisfarm.web import plots
from gisfarm.web.documents.rows import instant
from tests.support.samples import NOON

NUMBERS = st.one_of(st.integers(-(2**53), 2**53), st.floats(-1e100, 1e100))


@given(st.lists(st.tuples(st.integers(0, 2**32), NUMBERS), min_size=1, max_size=20))
def test_whatever_a_job_reports_stays_within_its_axes(points):
    plot = plots.line_plot([(instant(at), value) for at, value in points])
    assert all(0 <= place <= 100 for point in plot.points for place in point)
    for ticks in (plot.x_ticks, plot.y_ticks):
        assert 1 <= len(ticks) <= 8
        assert all(0 <= tick.place <= 100 for tick in ticks)
    assert len({tick.label for tick in plot.y_ticks}) == len(plot.y_ticks)


def test_a_point_lies_at_its_value():
    plot = plots.line_plot(
        [(instant(NOON + 60 * n), value) for n, value in enumerate([0, 50, 190])]
    )
    assert plot.y_ticks == [(100, "0"), (75, "50"), (50, "100"), (25, "150"), (0, "200")]
    assert plot.points == [(0, 100), (50, 75), (100, 5)]
    assert [tick.place for tick in plot.x_ticks] == [0, 25, 50, 75, 100]


def test_groups_are_stacked_and_text_is_left_out():
    plot = plots.histogram([10, 20, 30], [[1, 0, 9], [3, 2, 9]])
    assert plot.x_ticks == [(0, "10"), (50, "20"), (100, "30")]
    assert [(bar.layer, bar.y, bar.height) for bar in plot.bars] == [
        (0, 75, 25),
        (1, 0, 75),
        (1, 50, 50),
    ]

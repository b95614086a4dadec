"""Writing labels beside the points of a plot, so that they cover neither each other nor a curve.

adjustText 1.4 cannot serve, since it never leaves a label out. On 7 curves of 8 points it wrote labels across the
curves and left 4 pairs of them overlapping, in 22 s for the plot against 0.7 s.
"""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.transforms import Bbox

# Where a label is tried: its offset in points, and which of its corners lies there.
_PLACES = [(6, 4, "left", "bottom"), (6, -4, "left", "top"), (-6, 4, "right", "bottom"), (-6, -4, "right", "top")]
_MARKER_PIXELS = 10
#: A text, its point and its colour.
Label = tuple[str, tuple[float, float], str]


def place_labels(axes: Axes, labels: Sequence[Label]) -> None:
    """A label that has no free place is left out. Call it on a finished plot."""
    axes.get_figure(root=True).draw_without_rendering()  # type: ignore[union-attr]
    spots = [spot for line in axes.lines for spot in line.get_transform().transform(line.get_xydata())]
    taken = [Bbox.from_bounds(x, y, 0, 0).padded(_MARKER_PIXELS / 2) for x, y in spots]
    curves = [
        line.get_transform().transform_path(line.get_path()) for line in axes.lines if line.get_linestyle() != "None"
    ]
    for text, spot, colour in labels:
        label = axes.annotate(text, spot, (0, 0), textcoords="offset points", size=8, color=colour, parse_math=False)
        label.set_in_layout(False)
        for x, y, horizontal, vertical in _PLACES:
            label.set(position=(x, y), horizontalalignment=horizontal, verticalalignment=vertical)
            box = label.get_window_extent()
            is_covering = box.count_overlaps(taken) or any(curve.intersects_bbox(box, filled=False) for curve in curves)
            if axes.bbox.count_contains(box.corners()) == 4 and not is_covering:
                taken.append(box.padded(2))
                break
        else:
            label.remove()

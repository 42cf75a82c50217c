"""How large an input may be. Each limit lies well above real data, and is checked before memory is taken."""

MOST_PIXELS = 128_000_000  # street scenes reach 34 million
MOST_CLASSES = 254  # masks are bytes, and two values are spoken for
FARTHEST_COORDINATE = 100_000  # a polygon is drawn point by point along its edges
MOST_XML_BYTES = 16 * 2**20  # some 50,000 objects
DEEPEST_XML = 32  # VOC's own files nest 5 deep


def require_sane_size(width: int, height: int) -> None:
    if width * height > MOST_PIXELS:
        raise ValueError(f"it is {width}x{height}, past the limit of {MOST_PIXELS:,} pixels")

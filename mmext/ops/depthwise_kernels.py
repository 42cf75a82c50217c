"""The Triton kernels behind `depthwise_triton`.

They work on planes: contiguous (N, C, H, 16 * blocks) maps with zeros past their true width. Every load is then an
aligned 16-byte vector, whatever the map's size, so sizes need not be compiled in.

A block of 16 output columns reads WINDOW input columns: its own, and a margin on each side.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

# A patch is the ROWS x COLUMNS outputs that share each load of the input.
ROWS = constexpr(8)
COLUMNS = constexpr(16)
# Half-precision values in a 16-byte load.
VECTOR = constexpr(8)


@triton.jit(do_not_specialize=["height", "width", "blocks"])
def transpose(
    pixels: tensor,
    planes: tensor,
    channels: tensor,
    height: tensor,
    width: tensor,
    blocks: tensor,
    TO_PLANES: constexpr,
    TILE: constexpr,
) -> None:
    """Copy TILE channels of TILE pixels between a channels-last map and its planes."""
    channel_tiles, pixel_tiles = tl.cdiv(channels, TILE), tl.cdiv(height * blocks, TILE // COLUMNS)
    tile, lane = tl.program_id(0) // channel_tiles, tl.arange(0, TILE)
    channel = (tl.program_id(0) % channel_tiles * TILE + lane)[None, :]
    image = (tile // pixel_tiles).to(tl.int64)
    block = (tile % pixel_tiles * (TILE // COLUMNS) + lane // COLUMNS)[:, None]
    row, column = block // blocks, block % blocks * COLUMNS + lane[:, None] % COLUMNS
    pixels += ((image * height + row) * width + column) * channels + channel
    planes += ((image * channels + channel) * height + row) * (blocks * COLUMNS) + column
    in_planes = (channel < channels) & (row < height)
    in_pixels = in_planes & (column < width)
    if TO_PLANES:
        tl.store(planes, tl.load(pixels, in_pixels, other=0.0), in_planes)
    else:
        tl.store(pixels, tl.load(planes, in_planes), in_pixels)


@triton.jit(do_not_specialize=["kernel_height", "kernel_width", "flip", "tiles"])
def tabulate(
    weight: tensor,
    table: tensor,
    kernel_height: tensor,
    kernel_width: tensor,
    flip: tensor,
    tiles: tensor,
    WINDOW: constexpr,
    TILE: constexpr,
) -> None:
    """Lay each kernel out as one line: ROWS rows of zeros, then its own rows, each WINDOW long.

    Every column of the Toeplitz matrix is this line at some delay. The table holds it at VECTOR successive delays,
    so that any column starts on a vector's boundary.
    """
    channel = (tl.program_id(0) // tiles).to(tl.int64)
    delay = tl.arange(0, VECTOR)[:, None]
    place = tl.program_id(0) % tiles * TILE + tl.arange(0, TILE)[None, :]
    row = (place - delay) // WINDOW - ROWS
    column = (place - delay) % WINDOW - (WINDOW - COLUMNS) // 2 + kernel_width // 2
    inside = (row >= 0) & (row < kernel_height) & (column >= 0) & (column < kernel_width)
    tap, taps = row * kernel_width + column, kernel_height * kernel_width
    values = tl.load(weight + channel * taps + tl.where(flip != 0, taps - 1 - tap, tap), inside, other=0.0)
    tl.store(table + (channel * VECTOR + delay) * (tiles * TILE) + place, values.to(table.dtype.element_ty))


@triton.jit(do_not_specialize=["images", "channels", "height", "blocks", "kernel_height", "line_vectors"])
def convolve(
    x: tensor,
    table: tensor,
    bias: tensor,
    y: tensor,
    images: tensor,
    channels: tensor,
    height: tensor,
    blocks: tensor,
    kernel_height: tensor,
    line_vectors: tensor,
    WINDOW: constexpr,
    PATCHES: constexpr,
    DEPTH: constexpr,
    PRECISION: constexpr,
) -> None:
    """Compute PATCHES patches of one channel: (patches, inputs of a patch) @ (inputs, outputs of a patch).

    The right factor stacks the banded Toeplitz matrices of the kernel's rows, once for each row of a patch.
    """
    bands, pitch = tl.cdiv(height, ROWS), blocks * COLUMNS
    tiles = tl.cdiv(images * bands * blocks, PATCHES)
    channel = (tl.program_id(0) // tiles).to(tl.int64)
    patch = (tl.program_id(0) % tiles * PATCHES + tl.arange(0, PATCHES))[:, None]
    image, left = patch // blocks // bands, patch % blocks * COLUMNS
    # Patches past the last one are moved below the map, where nothing is read or written.
    top = tl.where(image < images, patch // blocks % bands * ROWS, height + kernel_height)
    corner = ((image * channels.to(tl.int64) + channel) * height + top) * pitch + left

    output = tl.arange(0, ROWS * COLUMNS)[None, :]
    down, across = output // COLUMNS, output % COLUMNS
    table += (channel * VECTOR + across % VECTOR) * line_vectors * VECTOR
    table += (ROWS - down) * WINDOW - across // VECTOR * VECTOR

    total = tl.zeros((PATCHES, ROWS * COLUMNS), tl.float32)
    for step in range(tl.cdiv((kernel_height + ROWS - 1) * WINDOW, DEPTH)):
        place = step * DEPTH + tl.arange(0, DEPTH)
        dy, dx = place[None, :] // WINDOW - kernel_height // 2, place[None, :] % WINDOW - (WINDOW - COLUMNS) // 2
        inside = (top + dy >= 0) & (top + dy < height) & (left + dx >= 0) & (left + dx < pitch)
        inputs = tl.load(x + corner + (dy.to(tl.int64) * pitch + dx), inside, other=0.0)
        total = tl.dot(inputs, tl.load(table + place[:, None]), total, input_precision=PRECISION)
    if bias is not None:
        total += tl.load(bias + channel).to(tl.float32)
    tl.store(y + corner + (down.to(tl.int64) * pitch + across), total.to(y.dtype.element_ty), top + down < height)


@triton.jit
def _rows(first_row: tensor, row: tensor, wanted: tensor, height: tensor, pitch: tensor) -> tensor:
    """Load from the given rows of a plane, with zeros above and below it."""
    row = row.to(tl.uint32)  # one comparison then tests both ends
    offset = row.to(tl.int64) * pitch.to(tl.uint32).to(tl.int64)
    return tl.load(first_row + offset, wanted & (row < height.to(tl.uint32)), other=0.0)


@triton.jit(do_not_specialize=["images", "channels", "height", "blocks", "kernel_height", "steps", "splits"])
def correlate(
    grad: tensor,
    x: tensor,
    products: tensor,
    images: tensor,
    channels: tensor,
    height: tensor,
    blocks: tensor,
    kernel_height: tensor,
    steps: tensor,
    splits: tensor,
    WINDOW: constexpr,
    TILE: constexpr,
    DEPTH: constexpr,
    PRECISION: constexpr,
) -> None:
    """Fill TILE columns of one channel's product, whose diagonals add up to the weight gradient.

    products[channel, split, (up, j), (group, k)] sums, over one split of the images, rows and blocks,
    grad[row - up, left + j] * x[row + ROWS * group - kernel_height // 2, left + k - margin].
    That belongs to kernel row ROWS * group + up: shifting both factors lets each load serve several kernel rows.
    """
    STRIPS: constexpr = DEPTH // ROWS  # a strip is one block of one image, from top to bottom
    bands, pitch = tl.cdiv(height + ROWS - 1, ROWS), blocks * COLUMNS
    length = tl.cdiv(kernel_height, ROWS) * WINDOW
    tiles = tl.cdiv(length, TILE)
    product = tl.program_id(0) // tiles
    channel, split = product // splits, product % splits

    output = tl.arange(0, ROWS * COLUMNS)[:, None]
    up, across = output // COLUMNS, output % COLUMNS
    place = (tl.program_id(0) % tiles * TILE + tl.arange(0, TILE))[None, :]
    dy, dx = place // WINDOW * ROWS - kernel_height // 2, place % WINDOW - (WINDOW - COLUMNS) // 2
    lane = tl.arange(0, DEPTH)
    grad_rows, x_rows = (lane // STRIPS)[None, :] - up, (lane // STRIPS)[:, None] + dy

    total = tl.zeros((ROWS * COLUMNS, TILE), tl.float32)
    for step in range(split, steps, splits):
        # A thread's loads all fall in one strip, so it finds the strip's address once a step.
        strip, top = step // bands * STRIPS + lane % STRIPS, step % bands * ROWS
        image, left = strip // blocks, strip % blocks * COLUMNS
        start = (image.to(tl.int64) * channels + channel) * height * pitch + left
        in_batch = image < images
        grads = _rows(grad + start[None, :] + across, top + grad_rows, in_batch[None, :], height, pitch)
        wanted = in_batch[:, None] & (place < length) & (left[:, None] + dx >= 0) & (left[:, None] + dx < pitch)
        inputs = _rows(x + start[:, None] + dx, top + x_rows, wanted, height, pitch)
        total = tl.dot(grads, inputs, total, input_precision=PRECISION)
    tl.store(products + (product.to(tl.int64) * (ROWS * COLUMNS) + output) * length + place, total, place < length)

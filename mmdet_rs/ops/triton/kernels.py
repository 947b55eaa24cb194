"""Deformable convolution and its gradients, with the sampling fused into the products, so no columns are stored.

``x``, the output, the weight and their gradients are channels-last. A *row* is one output position of one image.
A *segment* is the longest run of channels that always shares both a group and a deform group. Rows and all that
is derived from them are 64-bit. Upper-case arguments are fixed at compile time.
"""

import triton
import triton.language as tl

# Triton would otherwise compile anew whenever one of these became, or ceased to be, a multiple of 16.
_kernel = triton.jit(do_not_specialize=["run", "total", "height", "width", "out_width", "positions"])


@triton.jit
def _locate(
    field,
    rows,
    live,
    tap,
    part,
    height,
    width,
    out_width,
    positions,
    channel_step,
    position_step,
    GEOMETRY: tl.constexpr,
):
    """Where one tap of deform group ``part`` samples, for each row.

    Returns the upper left pixel's index, which of the four neighbours exist, the fractions of a pixel down and
    across, the mask, and where the field holds the offsets and the mask.
    """
    taps: tl.constexpr = GEOMETRY.kernel_height * GEOMETRY.kernel_width
    # Division is several times as fast in 32 bits.
    image, position = (rows.to(tl.int32) // positions).to(tl.int64), rows.to(tl.int32) % positions
    start = image * positions * (3 * GEOMETRY.deform_groups * taps) + position.to(tl.int64) * position_step
    step = tl.cast(channel_step, tl.int64)
    offset_at = start + 2 * (part * taps + tap) * step
    mask_at = start + ((2 * GEOMETRY.deform_groups + part) * taps + tap) * step
    mask = tl.load(field + mask_at, live, 0.0).to(tl.float32)
    if GEOMETRY.logits:
        mask = tl.sigmoid(mask)
    y = position // out_width * GEOMETRY.stride_y + tap // GEOMETRY.kernel_width * GEOMETRY.dilation_y
    x = position % out_width * GEOMETRY.stride_x + tap % GEOMETRY.kernel_width * GEOMETRY.dilation_x
    ys = (y - GEOMETRY.padding_y).to(tl.float32) + tl.load(field + offset_at, live, 0.0).to(tl.float32)
    xs = (x - GEOMETRY.padding_x).to(tl.float32) + tl.load(field + offset_at + step, live, 0.0).to(tl.float32)
    inside = live & (ys > -1) & (ys < height) & (xs > -1) & (xs < width)  # false for NaN
    ys, xs = tl.where(inside, ys, 0.0), tl.where(inside, xs, 0.0)
    top, left = tl.floor(ys).to(tl.int32), tl.floor(xs).to(tl.int32)
    has_upper, has_lower = inside & (top >= 0), inside & (top + 1 < height)
    has_left, has_right = left >= 0, left + 1 < width
    exist = has_upper & has_left, has_upper & has_right, has_lower & has_left, has_lower & has_right
    return (image * height + top) * width + left, exist, ys - top, xs - left, mask, offset_at, mask_at


@triton.jit
def _shares(down, across, mask):
    upper, lower = (1 - down) * mask, down * mask
    return upper * (1 - across), upper * across, lower * (1 - across), lower * across


@triton.jit
def _neighbour(pixel, width, channels, CORNER: tl.constexpr, CHANNELS: tl.constexpr):
    """The ``(rows, channels)`` indices of the upper left, upper right, lower left or lower right neighbours."""
    return (pixel + (CORNER // 2) * width + CORNER % 2)[:, None] * CHANNELS + channels[None, :]


@triton.jit
def _sample(x, pixel, exist, shares, width, channels, wanted, CHANNELS: tl.constexpr):
    """A ``(rows, channels)`` tile of the columns, in the type of ``x``."""
    tile = tl.zeros((pixel.shape[0], channels.shape[0]), tl.float32)
    for corner in tl.static_range(4):
        at = _neighbour(pixel, width, channels, corner, CHANNELS)
        tile += tl.load(x + at, exist[corner][:, None] & wanted[None, :], 0.0).to(tl.float32) * shares[corner][:, None]
    return tile.to(x.dtype.element_ty)


@_kernel
def forward(
    x, field, weight, bias, out, total, height, width, out_width, positions, channel_step, position_step,
    GEOMETRY: tl.constexpr, TILING: tl.constexpr,
):  # fmt: skip
    """Grid: blocks of rows, blocks of a group's outputs, groups."""
    taps: tl.constexpr = GEOMETRY.kernel_height * GEOMETRY.kernel_width
    rows = tl.program_id(0).to(tl.int64) * TILING.rows + tl.arange(0, TILING.rows)
    outputs, group = tl.program_id(1) * TILING.outputs + tl.arange(0, TILING.outputs), tl.program_id(2)
    live, real = rows < total, outputs < GEOMETRY.group_outputs
    outputs += group * GEOMETRY.group_outputs
    sums = tl.zeros((rows.shape[0], outputs.shape[0]), tl.float32)
    for tap in range(taps):
        filters = weight + (outputs.to(tl.int64) * taps + tap) * GEOMETRY.group_channels
        for segment in range(0, GEOMETRY.group_channels, GEOMETRY.segment):
            first = group * GEOMETRY.group_channels + segment
            pixel, exist, down, across, mask, _, _ = _locate(
                field, rows, live, tap, first // GEOMETRY.part_channels,
                height, width, out_width, positions, channel_step, position_step, GEOMETRY,
            )  # fmt: skip
            shares = _shares(down, across, mask)
            for block in range(0, GEOMETRY.segment, TILING.channels):
                lanes = block + tl.arange(0, TILING.channels)
                wanted = lanes < GEOMETRY.segment
                columns = _sample(x, pixel, exist, shares, width, first + lanes, wanted, GEOMETRY.channels)
                factors = tl.load(filters[None, :] + (segment + lanes)[:, None], wanted[:, None] & real[None, :], 0.0)
                sums = tl.dot(columns, factors, sums, input_precision=TILING.precision)
    if bias is not None:
        sums += tl.load(bias + outputs, real, 0.0).to(tl.float32)[None, :]
    at = rows[:, None] * GEOMETRY.outputs + outputs[None, :]
    tl.store(out + at, sums.to(out.dtype.element_ty), live[:, None] & real[None, :])


@_kernel
def input_gradients(
    x, field, weight, grad, grad_x, grad_field, total, height, width, out_width, positions, channel_step, position_step,
    GEOMETRY: tl.constexpr, TILING: tl.constexpr,
):  # fmt: skip
    """Adds to a float32 ``grad_x``, and writes ``grad_field``. Grid: blocks of rows, taps, deform groups."""
    taps: tl.constexpr = GEOMETRY.kernel_height * GEOMETRY.kernel_width
    rows = tl.program_id(0).to(tl.int64) * TILING.rows + tl.arange(0, TILING.rows)
    live, tap, part = rows < total, tl.program_id(1), tl.program_id(2)
    pixel, exist, down, across, mask, offset_at, mask_at = _locate(
        field, rows, live, tap, part, height, width, out_width, positions, channel_step, position_step, GEOMETRY
    )
    shares = _shares(down, across, mask)
    # How a sample changes with each neighbour: by itself, and as it moves down and across.
    plain = _shares(down, across, 1.0)
    slope_down, slope_across = (across - 1, -across, 1 - across, across), (down - 1, 1 - down, -down, down)
    grad_mask, grad_down, grad_across = tl.zeros_like(mask), tl.zeros_like(mask), tl.zeros_like(mask)
    for segment in range(0, GEOMETRY.part_channels, GEOMETRY.segment):
        first = part * GEOMETRY.part_channels + segment
        group, within = first // GEOMETRY.group_channels, first % GEOMETRY.group_channels
        for block in range(0, GEOMETRY.segment, TILING.channels):
            lanes = block + tl.arange(0, TILING.channels)
            wanted = lanes < GEOMETRY.segment
            columns = tl.zeros((rows.shape[0], lanes.shape[0]), tl.float32)
            for output in range(0, GEOMETRY.group_outputs, TILING.outputs):
                outputs = output + tl.arange(0, TILING.outputs)
                real = outputs < GEOMETRY.group_outputs
                outputs += group * GEOMETRY.group_outputs
                at = rows[:, None] * GEOMETRY.outputs + outputs[None, :]
                above = tl.load(grad + at, live[:, None] & real[None, :], 0.0)
                filters = weight + (outputs.to(tl.int64) * taps + tap) * GEOMETRY.group_channels
                factors = tl.load(filters[:, None] + (within + lanes)[None, :], real[:, None] & wanted[None, :], 0.0)
                columns = tl.dot(above, factors, columns, input_precision=TILING.precision)
            for corner in tl.static_range(4):
                index = _neighbour(pixel, width, first + lanes, corner, GEOMETRY.channels)
                there = exist[corner][:, None] & wanted[None, :]
                tl.atomic_add(grad_x + index, columns * shares[corner][:, None], there, sem="relaxed")
                dot = tl.sum(columns * tl.load(x + index, there, 0.0).to(tl.float32), axis=1)
                grad_mask += dot * plain[corner]
                grad_down += dot * slope_down[corner]
                grad_across += dot * slope_across[corner]
    if GEOMETRY.logits:
        grad_mask *= mask * (1 - mask)
    tl.store(grad_field + offset_at, grad_down * mask, live)
    tl.store(grad_field + offset_at + channel_step, grad_across * mask, live)
    tl.store(grad_field + mask_at, grad_mask, live)


@_kernel
def weight_gradient(
    x, field, grad, grad_weight, run, total, height, width, out_width, positions, channel_step, position_step,
    GEOMETRY: tl.constexpr, TILING: tl.constexpr,
):  # fmt: skip
    """Adds to a float32 ``grad_weight``. Grid: runs of rows by taps, blocks of outputs, blocks of every segment."""
    taps: tl.constexpr = GEOMETRY.kernel_height * GEOMETRY.kernel_width
    blocks: tl.constexpr = (GEOMETRY.segment + TILING.channels - 1) // TILING.channels
    start, tap = tl.program_id(0).to(tl.int64) // taps * run, tl.program_id(0) % taps
    first = tl.program_id(2) // blocks * GEOMETRY.segment
    lanes = tl.program_id(2) % blocks * TILING.channels + tl.arange(0, TILING.channels)
    outputs = tl.program_id(1) * TILING.outputs + tl.arange(0, TILING.outputs)
    wanted, real = lanes < GEOMETRY.segment, outputs < GEOMETRY.group_outputs
    outputs += first // GEOMETRY.group_channels * GEOMETRY.group_outputs
    sums = tl.zeros((outputs.shape[0], lanes.shape[0]), tl.float32)
    for block in range(0, run, TILING.rows):
        rows = start + block + tl.arange(0, TILING.rows)
        live = rows < total
        pixel, exist, down, across, mask, _, _ = _locate(
            field, rows, live, tap, first // GEOMETRY.part_channels,
            height, width, out_width, positions, channel_step, position_step, GEOMETRY,
        )  # fmt: skip
        columns = _sample(x, pixel, exist, _shares(down, across, mask), width, first + lanes, wanted, GEOMETRY.channels)
        above = tl.load(grad + rows[None, :] * GEOMETRY.outputs + outputs[:, None], live[None, :] & real[:, None], 0.0)
        sums = tl.dot(above, columns, sums, input_precision=TILING.precision)
    filters = grad_weight + (outputs.to(tl.int64) * taps + tap) * GEOMETRY.group_channels
    within = first % GEOMETRY.group_channels + lanes
    tl.atomic_add(filters[:, None] + within[None, :], sums, real[:, None] & wanted[None, :], sem="relaxed")

"""The compiled core of the fan engine. docs/beam-maps.md explains the method.

Lengths are in cells. `s` is the ground range along a path, unfolded at each wall, and a ray of slope m
is at height `mast + m s`. A fan is one plan-view ray with an interval of slopes [low, high].

A path bounces off at most one horizontal surface, since nothing sends a rising ray down again. A fan
normally stands for its rays both before and after the ground. Only where a roof is lower than the
receivers does it spawn a *risen* fan, all of whose rays have bounced off one known floor.

numba's cache follows one file, so the kernels that call each other are all here.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from radioloom.arrays import FloatArray, IntArray
from radioloom.jit import bare_kernel
from radioloom.scenes.beams.lanes import WIDTH, load, store
from radioloom.scenes.beams.walls import Walls

BORDER = 2
"""Cells around the map that catch what spills over its edge."""

_STEEPEST = 1e9
_NOT_RISEN = -1.0
_GROUND = 0

Jones = tuple[complex, complex]
"""A field's components along theta and phi of its direction of travel."""


class Radio(NamedTuple):
    """What does not depend on where the transmitter is."""

    pattern: FloatArray
    """[azimuth, tan(elevation / 2), port, (real, imaginary), beam]: the far field, on even steps from -1."""
    tangent_step: float
    slants: FloatArray
    """[port, (cos, sin)]"""
    sin_tilt: float
    cos_tilt: float
    reflection: FloatArray
    """[material, cos(incidence), (TE real, imaginary, then (-TM - TE) / sin^2 likewise)]"""
    max_depth: int
    roof_skin: float
    """A ray leaves a roof this far before its edge, so always before it meets a neighbour's party wall."""
    max_ray_width: float


class Launch(NamedTuple):
    x: float
    y: float
    mast: float
    yaw_rad: float
    receiver: float
    rays: int
    knots: FloatArray
    """Rising ranges at which gains are evaluated, from 0 to beyond any path."""
    strides: IntArray
    """Between knots i and i + 1, only every `strides[i]`-th ray deposits, for itself and its neighbours."""
    scale: float
    """(wavelength / 4 pi)^2"""


class Leg(NamedTuple):
    """A straight stretch in plan view, which is at (x + s dx, y + s dy) at range s."""

    x: float
    y: float
    dx: float
    dy: float
    depth: int
    """The number of walls before it."""
    floor: float
    floor_material: int


class Aim(NamedTuple):
    """One plan-view ray's launch azimuth, in the array's frame."""

    cos: float
    sin: float
    row: int
    next_row: int
    share: float
    """Its place between those two rows of the pattern."""
    first_knot: int
    last_s: float
    """It deposits from that knot to this range."""


@bare_kernel
def _next_wall(
    walls: Walls, leg: Leg, s0: float, mast: float, descent: float, receiver: float, skin: float
) -> tuple[int, float]:
    """The entry of the first wall after range `s0` and its range, or -1 and infinity.

    While a ray of slope `descent` is above the receivers, the walls that it clears are passed over.
    """
    x, y, dx, dy = leg.x, leg.y, leg.dx, leg.dy
    size = 2 * walls.half_size / walls.bins
    i = min(max(int((x + s0 * dx + walls.half_size) / size), 0), walls.bins - 1)
    j = min(max(int((y + s0 * dy + walls.half_size) / size), 0), walls.bins - 1)
    next_x = ((i + (dx > 0)) * size - walls.half_size - x) / dx
    next_y = ((j + (dy > 0)) * size - walls.half_size - y) / dy
    step_i, step_j = 1 if dx > 0 else -1, 1 if dy > 0 else -1
    step_x, step_y = size / abs(dx), size / abs(dy)
    offset = x * dy - y * dx
    nearest, s1 = -1, np.inf
    while True:
        bin_end = min(next_x, next_y)
        cleared = mast + descent * bin_end
        cleared = cleared if cleared > receiver else 0.0
        index = np.uintp(j * walls.bins + i)
        entry, stop = np.uintp(walls.bin_starts[index]), np.uintp(walls.bin_starts[index + np.uintp(1)])
        while walls.bin_heights[index] > cleared and entry < stop and walls.faces[entry, 2] > cleared:
            x0, y0 = walls.ends[entry, 0], walls.ends[entry, 1]
            if (x0 * dy - y0 * dx - offset) * (
                walls.ends[entry, 2] * dy - walls.ends[entry, 3] * dx - offset
            ) <= 0:
                nx, ny = walls.faces[entry, 0], walls.faces[entry, 1]
                outward = dx * nx + dy * ny
                s = ((x0 - x) * nx + (y0 - y) * ny - (skin if outward > 0 else 0.0)) / outward
                if s0 + 1e-7 < s < s1:
                    nearest, s1 = int(np.intp(entry)), s
            entry += np.uintp(1)
        if s1 <= bin_end:
            return nearest, s1
        along_x = next_x < next_y
        i += step_i if along_x else 0
        j += 0 if along_x else step_j
        next_x += step_x if along_x else 0.0
        next_y += 0.0 if along_x else step_y
        if np.uintp(i) >= np.uintp(walls.bins) or np.uintp(j) >= np.uintp(walls.bins):
            return nearest, s1


@bare_kernel
def _inside_square(x: float, y: float, dx: float, dy: float, half: float) -> tuple[float, float]:
    """The range of t over which (x + t dx, y + t dy) is within `half` of the origin on both axes."""
    mid_x, mid_y, half_x, half_y = -x / dx, -y / dy, half / abs(dx), half / abs(dy)
    return max(mid_x - half_x, mid_y - half_y), min(mid_x + half_x, mid_y + half_y)


@bare_kernel
def _ranges_reached(rise: float, low: float, high: float) -> tuple[float, float]:
    """The ranges s at which the slope `rise / s` is in [low, high]."""
    if rise < 0:
        rise, low, high = -rise, -high, -low
    return rise / high if high > 0 else np.inf, rise / low if low > 0 else np.inf


@bare_kernel
def _reflect(
    table: FloatArray, material: int, cos: float, n_theta: float, n_phi: float, field: Jones
) -> Jones:
    """Specular reflection off a surface whose normal has these components across the ray."""
    row, column = np.uintp(material), np.uintp(min(int(cos * table.shape[1]), table.shape[1] - 1))
    te = complex(table[row, column, 0], table[row, column, 1])
    excess = complex(table[row, column, 2], table[row, column, 3])
    in_plane = excess * _dot(field, n_theta, n_phi)
    # A mirror keeps one of theta and phi and reverses the other.
    theta = te * field[0] + complex(in_plane.real * n_theta, in_plane.imag * n_theta)
    phi = te * field[1] + complex(in_plane.real * n_phi, in_plane.imag * n_phi)
    return theta, -phi


@bare_kernel
def _dot(field: Jones, theta: float, phi: float) -> complex:
    return complex(field[0].real * theta + field[1].real * phi, field[0].imag * theta + field[1].imag * phi)


@bare_kernel
def _propagate(
    radio: Radio, hits: FloatArray, leg: Leg, aim: Aim, port: int, sin: float, cos: float, floor_s: float
) -> Jones:
    """One port's unit field after the walls in `hits`, and the floor at range `floor_s` in its turn.

    `sin` and `cos` are of the launch elevation.
    """
    theta, phi = radio.cos_tilt * cos - radio.sin_tilt * sin * aim.cos, radio.sin_tilt * aim.sin
    norm = 1 / math.sqrt(theta * theta + phi * phi + 1e-30) if radio.sin_tilt else 1 / theta
    upright, across = radio.slants[port, 0] * norm, radio.slants[port, 1] * norm
    field = complex(upright * theta - across * phi), complex(upright * phi + across * theta)
    for hit in range(np.uintp(leg.depth)):
        if floor_s < hits[hit, 0]:
            field = _reflect(radio.reflection, leg.floor_material, -sin, -cos, 0.0, field)
            sin, floor_s = -sin, np.inf
        head_on, sideways = hits[hit, 1], hits[hit, 2]
        field = _reflect(radio.reflection, int(hits[hit, 3]), cos * head_on, -sin * head_on, sideways, field)
    if floor_s < np.inf:
        field = _reflect(radio.reflection, leg.floor_material, -sin, -cos, 0.0, field)
    return field


@bare_kernel
def _inner(a: Jones, b: Jones) -> complex:
    return a[0].conjugate() * b[0] + a[1].conjugate() * b[1]


@bare_kernel
def _add_path(
    gains: FloatArray, at: int, radio: Radio, launch: Launch, hits: FloatArray, leg: Leg, aim: Aim, s: float,
    bounced: bool,
) -> None:  # fmt: skip
    """Add each beam's gain, over that of free space to the same receiver, to `gains[at:]`."""
    direct_rise = launch.receiver - launch.mast
    rise = 2 * leg.floor - launch.mast - launch.receiver if bounced else direct_rise
    length = math.sqrt(s * s + rise * rise)
    sin, cos = rise / length, max(s / length, 1e-9)
    floor_s = s * (leg.floor - launch.mast) / rise if bounced else np.inf
    spreading = (s * s + direct_rise * direct_rise) / (length * length)

    _, columns, ports, _, beams = radio.pattern.shape
    place = (rise / (length + s) + 1) / radio.tangent_step
    column = min(int(place), columns - 2)
    up = place - column
    block = 2 * ports * beams
    corners = (aim.row * columns + column) * block, (aim.next_row * columns + column) * block, block
    weights = (1 - aim.share) * (1 - up), (1 - aim.share) * up, aim.share * (1 - up), aim.share * up

    first = _propagate(radio, hits, leg, aim, 0, sin, cos, floor_s)
    first_power = _inner(first, first).real * spreading
    for b in range(0, beams, WIDTH):
        real, imag = (
            _blend(radio.pattern, corners, weights, b),
            _blend(radio.pattern, corners, weights, b + beams),
        )
        store(gains, at + b, load(gains, at + b) + (real * real + imag * imag) * first_power)
    if ports == 2:
        second = _propagate(radio, hits, leg, aim, 1, sin, cos, floor_s)
        second_power, cross = _inner(second, second).real * spreading, _inner(first, second) * 2 * spreading
        for b in range(0, beams, WIDTH):
            re0, im0 = (
                _blend(radio.pattern, corners, weights, b),
                _blend(radio.pattern, corners, weights, b + beams),
            )
            re1 = _blend(radio.pattern, corners, weights, b + 2 * beams)
            im1 = _blend(radio.pattern, corners, weights, b + 3 * beams)
            mixed = (re0 * re1 + im0 * im1) * cross.real - (re0 * im1 - im0 * re1) * cross.imag
            store(gains, at + b, load(gains, at + b) + (re1 * re1 + im1 * im1) * second_power + mixed)


@bare_kernel
def _blend(
    pattern: FloatArray,
    corners: tuple[int, int, int],
    weights: tuple[float, float, float, float],
    offset: int,
) -> Any:
    """Bilinear interpolation. Amplitudes, unlike powers, pass through a beam's nulls in a straight line."""
    near, far, up = corners[0] + offset, corners[1] + offset, corners[2]
    lanes = load(pattern, near) * weights[0] + load(pattern, near + up) * weights[1]
    return lanes + (load(pattern, far) * weights[2] + load(pattern, far + up) * weights[3])


@bare_kernel
def _paint(
    grid: FloatArray, gains: FloatArray, start_at: int, end_at: int, leg: Leg, s0: float, s1: float,
    rise: float, scale: float, angle: float, max_width: float,
) -> None:  # fmt: skip
    """Spread a stretch of a ray, which stands for a wedge of `angle`, over the cells that it covers.

    It steps along the ray's major axis u. In one column of cells, the ray's own slant and its width
    spread it along v as a trapezoid, so neighbouring rays add up with no ripple.
    """
    side, _, beams = grid.shape
    if abs(leg.dx) >= abs(leg.dy):
        u, v, du, dv, u_stride, v_stride = leg.x, leg.y, leg.dx, leg.dy, beams, side * beams
    else:
        u, v, du, dv, u_stride, v_stride = leg.y, leg.x, leg.dy, leg.dx, side * beams, beams
    u, v = u + side / 2, v + side / 2
    per_column, per_range = 1 / abs(du), 1 / (s1 - s0)
    widening, widest = angle * per_column / 2, min(max_width * per_column, 1.0) / 2
    three_cells = min(widening * s1, widest) + abs(dv) * per_column / 2 > 0.5
    column = int(u + du * s0)
    columns = abs(int(u + du * s1) - column) + 1
    edge = (column + (du > 0) - u) / du
    at, step = column * u_stride, u_stride if du > 0 else -u_stride
    begin = s0
    for _ in range(columns):
        end = min(edge, s1)
        s, length = (begin + end) / 2, end - begin
        centre = v + dv * s
        row = int(centre)
        below = centre - row
        near = min(below, 1 - below)
        half_slant, half_width = abs(dv) * length / 2 + 1e-4, min(widening * s + 1e-6, widest)
        foot, shoulder = half_slant + half_width, abs(half_slant - half_width)
        area = 8 * half_slant * half_width
        unit = scale * angle * length * s / ((s * s + rise * rise) * area)
        to_near = (max(foot - near, 0.0) ** 2 - max(shoulder - near, 0.0) ** 2) * unit
        to_far = max(foot + near - 1, 0.0) ** 2 * unit
        to_own = area * unit - to_near - to_far
        cell, aside = at + row * v_stride, -v_stride if below < 0.5 else v_stride
        along = (s - s0) * per_range
        for b in range(0, beams, WIDTH):
            start = load(gains, start_at + b)
            gain = start + (load(gains, end_at + b) - start) * along
            store(grid, cell + b, load(grid, cell + b) + gain * to_own)
            store(grid, cell + aside + b, load(grid, cell + aside + b) + gain * to_near)
            if three_cells:
                store(grid, cell - aside + b, load(grid, cell - aside + b) + gain * to_far)
        begin, edge, at = end, edge + per_column, at + step


@bare_kernel
def _deposit(
    grid: FloatArray, gains: FloatArray, radio: Radio, launch: Launch, hits: FloatArray, leg: Leg, aim: Aim,
    s0: float, s1: float, direct: tuple[float, float], bounced: tuple[float, float],
) -> None:  # fmt: skip
    """Paint what reaches receivers between s0 and s1, directly and off the floor in the given ranges."""
    beams = grid.shape[2]
    s, s1 = max(s0, min(direct[0], bounced[0]), launch.knots[aim.first_knot]), min(s1, aim.last_s)
    knot, start_at, end_at, known = aim.first_knot, 0, beams, (False, False)
    while s < s1:
        while launch.knots[knot + 1] <= s:
            knot += 1
        end = min(s1, launch.knots[knot + 1])
        for change in (direct[0], direct[1], bounced[0], bounced[1]):
            end = change if s < change < end else end
        paths = direct[0] <= s < direct[1], bounced[0] <= s < bounced[1]
        if paths[0] or paths[1]:
            for far_end in range(int(paths == known), 2):
                at = end_at if far_end else start_at
                for b in range(0, beams, WIDTH):
                    store(gains, at + b, 0.0)
                for path in range(1 - paths[0], 1 + paths[1]):
                    _add_path(gains, at, radio, launch, hits, leg, aim, end if far_end else s, path == 1)
            angle = 2 * math.pi * launch.strides[knot] / launch.rays
            rise = launch.receiver - launch.mast
            _paint(grid, gains, start_at, end_at, leg, s, end, rise, launch.scale, angle, radio.max_ray_width)
            start_at, end_at = end_at, start_at
        s, known = end, paths


@bare_kernel
def _push(
    stack: FloatArray, top: int, leg: Leg, s: float, low: float, high: float, floor: float, material: int
) -> int:
    """Keep a fan for later, unless it has no slopes left."""
    if low >= high:
        return top
    values = leg.x, leg.y, leg.dx, leg.dy, float(leg.depth), s, low, high, floor, float(material)
    for index in range(10):
        stack[top, index] = values[index]
    return top + 1


@bare_kernel
def _follow(
    grid: FloatArray, gains: FloatArray, stack: FloatArray, hits: FloatArray, walls: Walls, radio: Radio,
    launch: Launch, aim: Aim, top: int,
) -> int:  # fmt: skip
    """Take the fan at `stack[top]` to its next wall, deposit it, and push what goes on from there."""
    x, y, dx, dy, s0 = stack[top, 0], stack[top, 1], stack[top, 2], stack[top, 3], stack[top, 5]
    depth, low, high, floor = int(stack[top, 4]), stack[top, 6], stack[top, 7], stack[top, 8]
    risen = floor != _NOT_RISEN
    leg = Leg(x, y, dx, dy, depth, floor if risen else 0.0, int(stack[top, 9]))
    mast, receiver = launch.mast, launch.receiver
    spare = radio.max_depth - depth - risen
    direct_rise, bounced_rise = receiver - mast, 2 * leg.floor - mast - receiver

    nowhere = np.inf, np.inf
    direct = nowhere if risen else _ranges_reached(direct_rise, low, high)
    bounced = _ranges_reached(bounced_rise, low, high) if risen or spare else nowhere
    # A ray is up to a cell wide, so it still counts just outside the map.
    enter, leave = _inside_square(x, y, dx, dy, grid.shape[0] / 2 - BORDER + 0.6)
    earliest = max(s0, min(direct[0], bounced[0]))
    if earliest >= aim.last_s or (not spare and leave <= max(earliest, enter)):
        return top
    # The wall is needed however far it is: the side that it is met from tells a roof from the ground.
    descent = -_STEEPEST if risen else min(low, 0.0)
    wall, s1 = _next_wall(walls, leg, s0, mast, descent, receiver, radio.roof_skin)
    nx = ny = height = 0.0
    material = _GROUND
    if wall >= 0:
        nx, ny, height = walls.faces[wall, 0], walls.faces[wall, 1], walls.faces[wall, 2]
        material = int(walls.faces[wall, 3])
    head_on = -(dx * nx + dy * ny)
    over_roof = head_on < 0
    if over_roof and not risen:
        direct, bounced = direct if height < receiver else nowhere, nowhere
    _deposit(grid, gains, radio, launch, hits, leg, aim, max(s0, enter), min(s1, leave), direct, bounced)
    if wall < 0:
        return top

    # Drop the slopes that can no longer cross the receivers' plane.
    live_low = max(low, (bounced_rise if risen or spare else min(direct_rise, 0.0)) / s1)
    live_high = min(high, max(direct_rise, 0.0) / s1)
    # The slopes that are at the wall's top before, and after, a bounce.
    clears, rises_over = (height - mast) / s1, (2 * leg.floor - mast - height) / s1
    if risen:
        onward_high = live_high if over_roof else min(live_high, rises_over)
        top = _push(stack, top, leg, s1, live_low, onward_high, floor, leg.floor_material)
        clears = live_high
    else:
        top = _push(stack, top, leg, s1, max(live_low, clears), live_high, _NOT_RISEN, _GROUND)
        if spare and height < receiver and over_roof:
            top = _push(
                stack, top, leg, max(s0, (height - mast) / low), low, min(high, clears, 0.0), height, material
            )
        elif spare and height < receiver:
            top = _push(stack, top, leg, s1, live_low, min(live_high, rises_over), 0.0, _GROUND)
    if spare and not over_roof:
        # This fan is followed next, and deeper hits are written only by its own descendants.
        hits[depth, 0], hits[depth, 1], hits[depth, 2], hits[depth, 3] = (
            s1,
            head_on,
            dx * ny - dy * nx,
            material,
        )
        turn_x, turn_y = 2 * head_on * nx, 2 * head_on * ny
        mirrored = Leg(
            x - s1 * turn_x,
            y - s1 * turn_y,
            _off_axis(dx + turn_x),
            _off_axis(dy + turn_y),
            depth + 1,
            0.0,
            0,
        )
        low, high = max(live_low, rises_over), min(live_high, clears)
        top = _push(stack, top, mirrored, s1, low, high, floor, leg.floor_material)
    return top


@bare_kernel
def _off_axis(component: float) -> float:
    """Directions are divided by."""
    return component if abs(component) > 1e-12 else 1e-12


@bare_kernel
def trace_fans(
    grid: FloatArray, gains: FloatArray, stack: FloatArray, hits: FloatArray, walls: Walls, radio: Radio,
    launch: Launch,
) -> None:  # fmt: skip
    """Add one transmitter's mean path gains to `grid` [y, x, beam], which includes the border.

    The caller provides the scratch space: `gains` [2 x beam], `stack` [fan, 10] and `hits` [depth, 4].
    """
    rows = radio.pattern.shape[0]
    for ray in range(launch.rays):
        # The odd offset keeps rays off the corners of buildings drawn on round coordinates.
        azimuth = 2 * math.pi * (ray + 0.381966) / launch.rays
        place = (azimuth - launch.yaw_rad) / (2 * math.pi) % 1.0 * rows
        first_knot = 0
        while ray & (launch.strides[first_knot] - 1):
            first_knot += 1
        last_knot = len(launch.knots) - 1
        while ray & (launch.strides[last_knot - 1] - 1):
            last_knot -= 1
        cos, sin = math.cos(azimuth - launch.yaw_rad), math.sin(azimuth - launch.yaw_rad)
        aim = Aim(
            cos,
            sin,
            int(place) % rows,
            (int(place) + 1) % rows,
            place - int(place),
            first_knot,
            launch.knots[last_knot],
        )
        leg = Leg(launch.x, launch.y, math.cos(azimuth), math.sin(azimuth), 0, 0.0, _GROUND)
        highest = _STEEPEST if launch.receiver > launch.mast else 0.0
        # Steeper rays are past the receivers before this one's turn to deposit comes.
        lowest = max(-(launch.mast + launch.receiver) / launch.knots[first_knot], -_STEEPEST)
        top = _push(stack, 0, leg, 0.0, lowest, highest, _NOT_RISEN, _GROUND)
        while top:
            top = _follow(grid, gains, stack, hits, walls, radio, launch, aim, top - 1)

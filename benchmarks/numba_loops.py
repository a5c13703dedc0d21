"""The examples as plain loops under Numba, parallel and with fast maths.

Constants are Float32, since one Python float would turn a whole expression into Float64. Indices
that come from data are made unsigned, which spares Numba its test for a negative one.

Without Intel's SVML, Numba calls `exp`, `sin` and the like one element at a time, and that sets its
speed in Black-Scholes and MRI-Q.
"""

import math

import numpy as np
from numba import get_num_threads, njit, prange

f32 = np.float32

# Python's error model tests each divisor for zero, and that keeps a loop from being vectorised.
_parallel = njit(parallel=True, fastmath=True, error_model="numpy")
_inlined = njit(inline="always", fastmath=True, error_model="numpy")


@_parallel
def asum(xs):
    total = f32(0)
    for i in prange(len(xs)):
        total += abs(xs[i])
    return total


@_parallel
def dot(xs, ys):
    total = f32(0)
    for i in prange(len(xs)):
        total += xs[i] * ys[i]
    return total


@_parallel
def scal(alpha, xs):
    result = np.empty_like(xs)
    for i in prange(len(xs)):
        result[i] = alpha * xs[i]
    return result


@_parallel
def gemv(alpha, A, x, beta, y):
    result = np.empty_like(y)
    for i in prange(len(A)):
        total = f32(0)
        for j in range(len(x)):
            total += A[i, j] * x[j]
        result[i] = alpha * total + beta * y[i]
    return result


@_parallel
def gesummv(alpha, A, beta, B, x):
    result = np.empty(len(A), f32)
    for i in prange(len(A)):
        a = b = f32(0)
        for j in range(len(x)):
            a += A[i, j] * x[j]
            b += B[i, j] * x[j]
        result[i] = alpha * a + beta * b
    return result


@_inlined
def _normal_cdf(x):
    return f32(0.5) + f32(0.5) * math.erf(x * f32(math.sqrt(0.5)))


@_parallel
def blackscholes(spots, strikes, years, rate, volatility):
    calls, puts = np.empty_like(spots), np.empty_like(spots)
    for i in prange(len(spots)):
        spread = volatility * math.sqrt(years[i])
        d = (math.log(spots[i] / strikes[i]) + rate * years[i]) / spread + f32(0.5) * spread
        discounted = strikes[i] * math.exp(-rate * years[i])
        call = spots[i] * _normal_cdf(d) - discounted * _normal_cdf(d - spread)
        calls[i], puts[i] = call, call - spots[i] + discounted
    return calls, puts


@_parallel
def background(old, frame):
    height, width, _ = old.shape
    # Flat, so that the three colours are a stride that the compiler knows.
    olds, frames = old.ravel(), frame.ravel()
    news, changes = np.empty_like(olds), np.empty(height * width, f32)
    for i in prange(height * width):
        total = f32(0)
        for c in range(3):
            k = np.uint64(3 * i + c)
            b, f = olds[k], frames[k]
            news[k] = f32(0.999) * b + f32(0.001) * f
            total += abs(b - f)
        changes[i] = total
    return news.reshape(old.shape), changes.reshape((height, width))


@_inlined
def _nearest_centre(points, i, centres):
    index, best = 0, np.finfo(f32).max
    for k in range(len(centres)):
        distance = f32(0)
        for d in range(centres.shape[1]):
            gap = points[i, d] - centres[k, d]
            distance += gap * gap
        if distance < best:
            index, best = k, distance
    return index


@_parallel
def nearest(points, centres):
    labels = np.empty(len(points), np.int32)
    for i in prange(len(points)):
        labels[i] = _nearest_centre(points, i, centres)
    return labels


@_inlined
def _share(length, thread, threads):
    return range(np.uint64(length * thread // threads), np.uint64(length * (thread + 1) // threads))


@_parallel
def kmeans(points, centres):
    threads, (clusters, dimensions) = get_num_threads(), centres.shape
    totals = np.zeros((threads, clusters, dimensions), f32)
    counts = np.zeros((threads, clusters), np.int32)
    for t in prange(threads):
        for i in _share(len(points), np.int64(t), threads):
            k = _nearest_centre(points, i, centres)
            counts[t, k] += 1
            for d in range(dimensions):
                totals[t, k, d] += points[i, d]
    moved, total, count = centres.copy(), totals.sum(axis=0), counts.sum(axis=0)
    for k in range(clusters):
        if count[k]:
            for d in range(dimensions):
                moved[k, d] = total[k, d] / count[k]
    return moved


@_parallel
def mandelbrot(xs, ys, limit):
    steps, threads = np.empty((len(ys), len(xs)), np.int32), get_num_threads()
    # Rows differ in cost, so the threads take them in turn.
    for t in prange(threads):
        for i in range(t, len(ys), threads):
            for j in range(len(xs)):
                re, im, n = f32(0), f32(0), 0
                while n < limit and re * re + im * im <= f32(4):
                    re, im, n = re * re - im * im + xs[j], f32(2) * re * im + ys[i], n + 1
                steps[i, j] = n
    return steps


@_parallel
def nbody(positions, velocities, masses, softening, dt):
    moved, moving = np.empty_like(positions), np.empty_like(velocities)
    # An array for each coordinate lets the inner loop be vectorised.
    xs, ys, zs = positions[:, 0].copy(), positions[:, 1].copy(), positions[:, 2].copy()
    for i in prange(len(masses)):
        ax = ay = az = f32(0)
        for j in range(len(masses)):
            dx, dy, dz = xs[j] - xs[i], ys[j] - ys[i], zs[j] - zs[i]
            squared = dx * dx + dy * dy + dz * dz + softening * softening
            pull = masses[j] / (squared * math.sqrt(squared))
            ax += pull * dx
            ay += pull * dy
            az += pull * dz
        for c, acceleration in enumerate((ax, ay, az)):
            moving[i, c] = velocities[i, c] + dt * acceleration
            moved[i, c] = positions[i, c] + dt * moving[i, c]
    return moved, moving


@_parallel
def mriq(voxels, samples, phi_re, phi_im):
    powers = phi_re * phi_re + phi_im * phi_im
    q_re, q_im = np.empty(len(voxels), f32), np.empty(len(voxels), f32)
    for i in prange(len(voxels)):
        x, y, z = voxels[i, 0], voxels[i, 1], voxels[i, 2]
        re = im = f32(0)
        for k in range(len(samples)):
            phase = f32(math.tau) * (x * samples[k, 0] + y * samples[k, 1] + z * samples[k, 2])
            re += powers[k] * math.cos(phase)
            im += powers[k] * math.sin(phase)
        q_re[i], q_im[i] = re, im
    return q_re, q_im


@_inlined
def _jacobi_cell(grid, z, y, x, left, right):
    depth, height, _ = grid.shape
    planes = grid[max(z - 1, 0), y, x] + grid[min(z + 1, depth - 1), y, x]
    rows = grid[z, max(y - 1, 0), x] + grid[z, min(y + 1, height - 1), x]
    return (planes + rows + grid[z, y, left] + grid[z, y, x] + grid[z, y, right]) / f32(7)


@_parallel
def _jacobi_step(grid, result):
    depth, height, width = grid.shape
    for plane in prange(depth):
        z = np.int64(plane)
        for y in range(height):
            # With its ends peeled, the row needs no clamp and is vectorised.
            result[z, y, 0] = _jacobi_cell(grid, z, y, 0, 0, 1)
            for x in range(width - 2):
                result[z, y, x + 1] = _jacobi_cell(grid, z, y, x + 1, x, x + 2)
            result[z, y, width - 1] = _jacobi_cell(grid, z, y, width - 1, width - 2, width - 1)


def jacobi3d(grid, steps):
    buffers = np.empty_like(grid), np.empty_like(grid)
    for step in range(steps):
        _jacobi_step(grid, buffers[step % 2])
        grid = buffers[step % 2]
    return grid


@_parallel
def hotspot(t, power, gx, gy, gz, air, rate):
    height, width = t.shape
    result = np.empty_like(t)

    def cell(y, x, left, right):
        here = t[y, x]
        across = t[y, left] + t[y, right] - f32(2) * here
        down = t[max(y - 1, 0), x] + t[min(y + 1, height - 1), x] - f32(2) * here
        return here + rate * (power[y, x] + gx * across + gy * down + gz * (air - here))

    for row in prange(height):
        y = np.int64(row)
        result[y, 0] = cell(y, 0, 0, 1)
        for x in range(width - 2):
            result[y, x + 1] = cell(y, x + 1, x, x + 2)
        result[y, width - 1] = cell(y, width - 1, width - 2, width - 1)
    return result


@_parallel
def prefixsum(xs):
    """Two passes, since a running total can't be split among threads in one."""
    result, threads = np.empty_like(xs), get_num_threads()
    totals = np.empty(threads, f32)
    for t in prange(threads):
        total = f32(0)
        for i in _share(len(xs), np.int64(t), threads):
            total += xs[i]
        totals[t] = total
    for t in prange(threads):
        running = f32(0)
        for earlier in range(t):
            running += totals[earlier]
        for i in _share(len(xs), np.int64(t), threads):
            running += xs[i]
            result[i] = running
    return result


@_parallel
def histogram(image):
    pixels, threads = image.ravel(), get_num_threads()
    counts = np.zeros((threads, 256), np.int32)
    for t in prange(threads):
        for i in _share(len(pixels), np.int64(t), threads):
            counts[t, pixels[i]] += 1
    return counts.sum(axis=0)


@_parallel
def spmv(values, columns, starts, x):
    result = np.empty(len(starts) - 1, f32)
    for i in prange(len(result)):
        total = f32(0)
        for k in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            total += values[k] * x[np.uint32(columns[k])]
        result[i] = total
    return result

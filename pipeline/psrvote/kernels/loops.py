"""Plain loops in place of numpy functions that numba is slow to compile."""

import numpy as np

from psrvote.arrays import Integers, Reals
from psrvote.kernels.compiled import kernel


@kernel
def zeros(count: int) -> Reals:
    values = np.empty(count)
    for at in range(count):
        values[at] = 0.0
    return values


@kernel
def counted(count: int) -> Integers:
    numbers = np.empty(count, np.int64)
    for number in range(count):
        numbers[number] = number
    return numbers


@kernel
def rising_order(keys: Reals) -> Integers:
    """A stable `argsort`, by merging."""
    order, merged, run = counted(len(keys)), counted(len(keys)), 1
    while run < len(keys):
        for start in range(0, len(keys), 2 * run):
            middle, end = min(start + run, len(keys)), min(start + 2 * run, len(keys))
            left, right = start, middle
            for place in range(start, end):
                if left == middle or (right < end and keys[order[right]] < keys[order[left]]):
                    merged[place], right = order[right], right + 1
                else:
                    merged[place], left = order[left], left + 1
        order, merged, run = merged, order, 2 * run
    return order


@kernel
def invert(matrix: Reals) -> None:
    """Invert a positive definite matrix in place, by Gauss–Jordan. LAPACK would make every worker import SciPy."""
    for pivot in range(len(matrix)):
        scale, matrix[pivot, pivot] = 1 / matrix[pivot, pivot], 1.0
        for column in range(len(matrix)):
            matrix[pivot, column] *= scale
        for row in range(len(matrix)):
            if row != pivot:
                factor, matrix[row, pivot] = matrix[row, pivot], 0.0
                for column in range(len(matrix)):
                    matrix[row, column] -= factor * matrix[pivot, column]

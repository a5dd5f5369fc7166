import numpy as np
import pytest

from psrvote.kernels.products import LANES, multiply


@pytest.mark.parametrize(("rows", "terms", "columns"), [(1, 1, LANES), (4, 7, LANES), (11, 65, 2 * LANES)])
def test_a_product_is_numpys_and_a_row_does_not_depend_on_its_neighbours(rows, terms, columns):
    random = np.random.default_rng(rows)
    left, right = (random.standard_normal(shape, np.float32) for shape in ((rows, terms), (terms, columns)))
    product, alone = np.empty((2, rows, columns), np.float32)
    multiply(left, right, product, -0.5)
    np.testing.assert_allclose(product, np.maximum(left @ right, -0.5), atol=1e-5)
    for row in range(rows):
        multiply(left[row : row + 1], right, alone[row:], -0.5)
    assert np.array_equal(alone, product)

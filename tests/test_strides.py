"""A view reaches a kernel as a copy in C order, so its own strides are wrong there."""

import warnings

import numpy as np
import pytest
from support import kernel

TABLE = np.zeros((12, 20), "f4")


def warnings_of(parameters, view, *numbers):
    launch = kernel(f"__global__ void k(const float* a, {parameters}) {{}}")[1, 1]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        launch(view, *numbers, path="cpu")
    return [str(each.message) for each in caught]


@pytest.mark.parametrize(
    ("parameters", "view", "numbers", "named"),
    [
        ("int rows, int cols, int lda", TABLE[:, :5], (12, 5, 20), "lda is 20"),
        ("int rows, int cols, size_t pitch", TABLE[:, :5], (12, 5, 80), "pitch is 80"),
        ("int n, int stride", TABLE[0, ::2], (10, 2), "stride is 2"),
        ("int n, int inc", TABLE[0, ::-1], (20, -1), "inc is -1"),
        ("int n, int p", TABLE[:, 3], (12, np.int32(20)), "p is 20"),
        ("int m, int n, int row_stride, int col_stride", TABLE.T, (20, 12, 1, 20), "col_stride is 20"),
        (
            "int m, int n, int row_stride, int col_stride",
            TABLE[:, :12].copy().T,
            (12, 12, 1, 12),
            "_stride is",
        ),
    ],
)
def test_a_views_own_stride_gets_a_warning(parameters, view, numbers, named):
    (message,) = warnings_of(parameters, view, *numbers)
    assert named in message and "C order" in message


@pytest.mark.parametrize(
    ("parameters", "view", "numbers"),
    [
        ("int rows, int cols, int lda", TABLE, (12, 20, 20)),
        ("int rows, int cols, int lda", TABLE[:, :5], (12, 5, 5)),
        ("int rows, int cols", TABLE.T, (20, 12)),
        ("int m, int n, int row_stride, int col_stride", TABLE.T, (20, 12, 12, 1)),
        ("int m, int n, int row_stride, int col_stride", TABLE[:, :12].copy().T, (12, 12, 12, 1)),
        ("int n, int radius", TABLE[0, ::2], (10, 2)),
        ("int n, int stride", TABLE[0].astype(">f4"), (20, 1)),
    ],
)
def test_other_numbers_get_none(parameters, view, numbers):
    assert warnings_of(parameters, view, *numbers) == []

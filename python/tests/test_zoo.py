"""A few of the models of scripts/zoo."""

import pytest
import torch

import zoo


@pytest.mark.parametrize("name", ["tv/lraspp", "hf/upernet", "hf/depth-anything", "own/deform-conv"])
def test_a_model_that_stock_stops_is_clean(name):
    torch.use_deterministic_algorithms(True)
    passed, stock, line = zoo.check(name)
    assert passed and stock, line

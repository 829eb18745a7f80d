import gc

import pytest

from tosa_tools.support.garbage import rare_collections


def test_the_callers_setting_comes_back_after_a_failure():
    usual = gc.get_threshold()
    with pytest.raises(KeyError), rare_collections(), rare_collections():
        assert gc.get_threshold()[0] > usual[0]
        raise KeyError
    assert gc.get_threshold() == usual

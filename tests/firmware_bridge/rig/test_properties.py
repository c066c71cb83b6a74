import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.firmware_bridge.rig.properties import PROPERTIES

pytestmark = pytest.mark.bounds


@pytest.mark.parametrize("holds", PROPERTIES)
@given(data=st.data())
def test_property(holds, data):
    holds(*map(data.draw, PROPERTIES[holds]))

import pytest
from algosdk import encoding
from hypothesis import given
from hypothesis import strategies as st

from algochat import BadInput
from algochat.address import decode_address, encode_address


@given(st.binary(min_size=32, max_size=32))
def test_addresses_are_those_of_the_sdk(key):
    assert encode_address(key) == encoding.encode_address(key)
    assert decode_address(encoding.encode_address(key)) == key


@pytest.mark.parametrize("stranger", ["a", "0", "_", " ", "-", "\u0410", "\ud800"])
def test_an_address_has_only_its_own_letters(stranger):
    with pytest.raises(BadInput, match="A to Z") as caught:
        decode_address(stranger + encode_address(bytes(32))[1:])
    assert caught.value.code == "bad_address"

"""Annotations are evaluated lazily, so an undefined name in one fails only on introspection."""

import inspect
import pydoc
from functools import cached_property

import pytest

import mrpei


def find_callables(public_object):
    """Yield the object, and a class's methods and property getters."""
    yield public_object
    if inspect.isclass(public_object):
        for name, member in inspect.getmembers(public_object):
            if isinstance(member, property):
                yield member.fget
            elif isinstance(member, cached_property):
                yield member.func
            elif inspect.isroutine(member) and not name.startswith("_"):
                yield member


@pytest.mark.parametrize("name", mrpei.__all__)
def test_public_name_has_signature_and_help(name):
    public_object = getattr(mrpei, name)
    assert name in pydoc.render_doc(public_object)
    if not (inspect.isclass(public_object) and issubclass(public_object, Exception)):
        for function in find_callables(public_object):
            assert str(inspect.signature(function)).startswith("(")

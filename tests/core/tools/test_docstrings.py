"""No part of a docstring that the model needs is lost."""

import subprocess
import sys

import pytest

from checkrein import tool

TWO = "In cents. Never above 500."


def read(docstring):
    def refund(amount: int, order: str) -> None: ...

    refund.__doc__ = docstring
    spec = tool(refund).spec
    about = [schema.get("description") for schema in spec.parameters["properties"].values()]
    return spec.description, *about


@pytest.mark.parametrize(
    "sections",
    [
        "Args:\n    amount: In cents.\n\n        Never above 500.\n\n    order (str): Its id.",
        "Args:\n  amount:\n    In cents.\n\n    Never above 500.\nKeyword Args:\n  order: Its id.",
        "Args:\namount: In cents.\n\n    Never above 500.\norder: Its id.\n\nReturns:\n    It.",
        "Parameters\n---\namount : int\n    In cents.\n\n    Never\n    above 500.\n\n"
        "Other Parameters\n----------------\norder\n    Its id.\n\nReturns\n-------\nstr",
        ":param int amount: In cents.\n\n    Never above 500.\n:param order: Its id.\n:rtype: str",
        "@param amount: In cents.\n\n    Never above 500.\n@param order: Its id.",
    ],
    ids=range(6),
)
def test_every_paragraph_about_a_parameter_is_kept(sections):
    assert read(f"Refund.\n\n{sections}") == ("Refund.", TWO, "Its id.")


@pytest.mark.parametrize(
    ("section", "after"),
    [
        ("Args:\n    amount: In cents.", "Ask first.\n\nExample:\n    refund(5)"),
        ("Args:\n    amount: In cents.\nRaises:\n    OSError: If down.", "Note:\n    Ask first."),
        ("Parameters\n----------\namount\n    In cents.", "Notes\n-----\nAsk first."),
        ("Parameters\n----------\namount\n    In cents.", "Ask first."),
        (":param amount: In cents.", "Ask first.\n\n:class:`Order` has more."),
    ],
    ids=range(5),
)
def test_text_after_the_parameters_stays_in_the_description(section, after):
    found = read(f"Refund\nan order.\n\n{section}\n\n{after}")
    assert found == (f"Refund\nan order.\n\n{after}", "In cents.", None)


@pytest.mark.parametrize(
    "section", ["Args:\n    amount - in cents", "Args:\n    - the amount: in cents"]
)
def test_a_section_that_cannot_be_read_stays_in_the_description(section):
    assert read(f"Refund.\n\n{section}") == (f"Refund.\n\n{section}", None, None)


def test_a_docstring_may_begin_with_its_parameters():
    assert read("Args:\n    amount: In cents.") == ("", "In cents.", None)


def test_the_parser_is_loaded_only_for_a_section_on_parameters():
    program = """
import sys, checkrein
def ping() -> None: "Ping. Note: it is quick."
checkrein.tool(ping)
assert not {"docstring_parser", "numpy", "pandas", "pydantic"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)

"""The manual: its examples run, its links lead somewhere, and its lists are complete."""

import os
import re
import subprocess
import sys
from inspect import signature

import pytest

from checkrein import Agent, Outcome, StopReason, events
from support.mock_openai import MockOpenAI
from support.paths import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
REFERENCE = sorted(ROOT.glob("docs/reference/*.md"))
EXAMPLES = [
    pytest.param(code, id=f"{page.name}-{number}")
    for page in PAGES
    for number, code in enumerate(
        re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M)
    )
]


def without_code(text):
    return re.sub(r"^```.*?^```", "", text, flags=re.S | re.M)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", without_code(page.read_text()), re.M)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("code", EXAMPLES)
@pytest.mark.long(keep=1)
def test_example_runs(code, tmp_path):
    (tmp_path / "example.py").write_text(code)
    with MockOpenAI() as server:
        done = subprocess.run(
            [sys.executable, "-W", "error", "example.py"],
            cwd=tmp_path,
            env=os.environ
            | {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "test", "MODEL": "m"},
            capture_output=True,
            text=True,
        )
    assert (done.returncode, done.stderr) == (0, "")
    for promised in re.findall(r"^ *print\(.*\)  # (.*)$", code, re.M):
        assert promised in done.stdout


@pytest.mark.parametrize("page", PAGES + REFERENCE, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_named_files_exist(page):
    text = page.read_text()
    for link, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", without_code(text)):
        target = page.parent / link if link else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), f"{link}#{anchor}"
    for path in re.findall(r"`((?:tests|bench|actors|adapters)/[\w/.]+)", text):
        assert (ROOT / path).exists(), path
    if page.name != "README.md":
        contents = ROOT / "docs/reference.md" if page in REFERENCE else PAGES[0]
        assert f"({page.relative_to(contents.parent)})" in contents.read_text()
        assert str(page.relative_to(ROOT / "docs")) in (ROOT / "mkdocs.yml").read_text()


def test_the_reference_has_every_public_module():
    public = re.findall(r"^# (checkrein\S*)", (ROOT / "tests/public_surface.txt").read_text(), re.M)
    listed = re.findall(r"^::: (.*)", "".join(page.read_text() for page in REFERENCE), re.M)
    assert {*listed, "checkrein_adapters"} == set(public)
    assert set(re.findall(r"`(checkrein.*?)`", (ROOT / "docs/reference.md").read_text())) == {
        *listed
    }


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("budgets.md", list(StopReason)),
        ("runs.md", set(events.__all__) - {"Event"}),
        ("runs.md", Outcome.__struct_fields__),
        ("runs.md", [name for name in signature(Agent).parameters if name[0] != "_"][1:]),
    ],
)
def test_lists_are_complete(page, names):
    text = (ROOT / "docs" / page).read_text()
    assert [name for name in names if f"`{name}`" not in text] == []


def test_each_guarantee_names_tests_that_exist():
    guarantees = re.split(r"^## G", (ROOT / "docs/guarantees.md").read_text(), flags=re.M)[1:]
    assert len(guarantees) == 11
    for text in guarantees:
        named = re.findall(r"`(tests/[\w/]+\.py)::(\w+)`", text)
        assert named, text.splitlines()[0]
        for path, name in named:
            assert f"def {name}(" in (ROOT / path).read_text(), name

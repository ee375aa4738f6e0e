"""The docs cover the product, and imports point one way."""

import re

import pytest
from support import ROOT

from mfrec.cli.parser import COMMANDS
from mfrec.settings import TRAINERS, Settings

DOCS = "".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
LAYERS = ["data|kernels", "models", "ranking", "evaluation", "sources", "warehouse"]


def test_every_command_and_setting_is_documented():
    settings = {*Settings.model_fields, *(name for trainer in TRAINERS.values() for name in trainer.model_fields)}
    assert [name for name in COMMANDS if f"`mfrec {name}" not in DOCS] == []
    assert [name for name in settings if not re.search(f"`(--)?{name.replace('_', '[-_]')}[` ]", DOCS)] == []


def test_links_between_pages_hold():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


@pytest.mark.parametrize("level", range(len(LAYERS)))
def test_imports_point_one_way(level):
    higher = "|".join(
        [*(rf"mfcore\.{layer}" for layer in LAYERS[level + 1 :]), "mfrec", "prefect", r"mfcore\.training\b"]
    )
    files = [file for folder in LAYERS[level].split("|") for file in (ROOT / "mfcore" / folder).rglob("*.py")]
    assert (
        files
        and [file.name for file in files if re.search(rf"^\s*(from|import) ({higher})", file.read_text(), re.MULTILINE)]
        == []
    )

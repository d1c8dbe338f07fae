"""Reads the examples out of the manual's pages."""

import re

from conftest import ROOT


def fenced(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def blocks(page, language):
    return [block for kind, block in fenced(page) if kind == language]

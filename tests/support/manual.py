"""The pages of the manual, and their blocks of code."""

import re
import shlex
from dataclasses import dataclass, replace
from itertools import pairwise

from markdown_it import MarkdownIt

from tests.support.engine import CHECKOUT

PAGES = sorted(
    path for pattern in ("*.md", "docs/*.md", "examples/*/*.md") for path in CHECKOUT.glob(pattern)
)
_MARKER = re.compile(r"<!-- run: (?P<driver>\w+)(?:, needs: (?P<needs>\w+))? -->\n")
_SAVE = re.compile(r"<!-- save: (\S+) -->\n")


@dataclass(frozen=True)
class Block:
    place: str
    language: str
    text: str
    driver: str | None = None
    """That of `<!-- run: DRIVER -->` on the line before it."""
    needs: str | None = None
    """That of `<!-- run: DRIVER, needs: MODULE -->`: a module that tests/run does not install."""
    file: str | None = None
    """That of `<!-- save: FILE -->`: where the reader saves the block."""
    files: tuple[tuple[str, str], ...] = ()
    """The names and texts of the files that the script copies into place."""

    def script(self):
        if self.language != "console":
            return self.text
        return "\n".join(line[2:] for line in self.text.splitlines() if line.startswith("$ "))

    def shown_output(self):
        lines = self.text.splitlines() if self.language == "console" else []
        return [line for line in lines if line and not line.startswith("$ ")]


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def blocks(*languages):
    found = []
    for page in PAGES:
        for before, token in pairwise(tokens(page)):
            if token.type == "fence" and token.info in languages:
                marker = _MARKER.fullmatch(before.content)
                place = f"{page.relative_to(CHECKOUT)}:{token.map[0] + 1}"
                marked = marker.groupdict() if marker else {}
                file = saved[1] if (saved := _SAVE.fullmatch(before.content)) else None
                found.append(Block(place, token.info, token.content, **marked, file=file))
    return found


def runs():
    """Returns the blocks to run. Those marked `continued` or `save` join the one before them."""
    joined = []
    for block in blocks("sh", "console", "python"):
        if block.file:
            text = joined[-1].text + f'$ cp "$PAGE_FILES"/{shlex.quote(block.file)} .\n'
            files = (*joined[-1].files, (block.file, block.text))
            joined[-1] = replace(joined[-1], text=text, files=files)
        elif block.driver == "continued":
            joined[-1] = replace(joined[-1], text=joined[-1].text + block.text)
        elif block.driver:
            joined.append(block)
    return joined

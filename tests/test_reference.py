import re

import pytest

from tools.reference import FOLDER, PAGES, ROOT, page


@pytest.mark.parametrize("name", PAGES)
def test_the_reference_is_not_stale(name):
    assert (FOLDER / f"{name}.md").read_text() == page(name), "run: python -m tools.reference"


def test_every_link_in_the_manual_leads_somewhere():
    def anchors(path):
        headings = re.findall(r"(?m)^#+ (.*)", path.read_text())
        return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}

    broken = []
    for source in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", source.read_text()):
            target = source.parent / file if file else source
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{source.name}: {file}#{anchor}")
    for source in [*ROOT.glob("rtclock/**/*.py"), *ROOT.glob("firmware_bridge/**/*.py")]:
        named = re.findall(r"docs/[\w/-]+\.md", source.read_text())
        broken += [f"{source.name}: {each}" for each in named if not (ROOT / each).exists()]
    assert not broken

"""Every link within the docs leads somewhere."""

import re

from tests.docs.test_pages import CHECKOUT, PAGES


def prose(page):
    return re.sub(r"^ *```.*?^ *```$", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_no_relative_link_is_broken():
    links = [
        (page, file, anchor)
        for page in PAGES
        for file, anchor in re.findall(r"\]\((?![a-z]+:)([^)#\s]*)#?([^)\s]*)\)", re.sub(r"`.*?`", "", prose(page)))
    ]
    broken = [
        f"{page.relative_to(CHECKOUT)}: {file}#{anchor}"
        for page, file, anchor in links
        if not (target := page.parent / (file or page.name)).exists() or (anchor and anchor not in anchors(target))
    ]
    assert links and broken == []

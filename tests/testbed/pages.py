"""Reading the report's page."""

import html
import re


def text_of(markup):
    return html.unescape(" ".join(re.sub(r"<[^>]*>", " ", markup).split()))


def table(page, name):
    """The markup of each cell of each row."""
    body = page.partition(f'<table id="{name}"')[2].partition("</table>")[0]
    return [re.findall(r"<t[dh]\b.*?</t[dh]>", row, re.DOTALL) for row in body.split("<tr")[1:]]

"""The report as one page. Its charts are plain boxes with inline styles: mail clients drop scripts, SVG and sheets."""

from collections.abc import Sequence
from datetime import datetime
from importlib.resources import files

import jinja2

from gpuledger.durations import format_moment
from gpuledger.report.fit import Fit
from gpuledger.report.rows import Report
from gpuledger.report.summary import Summary


def _amount(value: float | None, summary: Summary | None = None) -> str:
    return "n/a" if value is None else f"{round(value, 1) + 0.0:,.1f}"


def render_html(report: Report, fits: Sequence[Fit] | None, summary: Summary | None = None) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "amount": _amount,
        "moment": format_moment,
        "day": lambda moment: datetime.fromtimestamp(moment).strftime("%a %d %b"),
        "percent_of": lambda part, whole: f"{100 * max(part or 0, 0) / whole if whole else 0:.1f}%",
    }
    page = environment.from_string(files(__package__).joinpath("report.html").read_text())
    return page.render(report=report, fits=fits, summary=summary).encode("ascii", "xmlcharrefreplace").decode()

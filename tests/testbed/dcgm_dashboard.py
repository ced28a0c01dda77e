"""The dashboard's queries, asked as Grafana would ask them."""

import json
import re

import numpy as np
import urllib3

from tests.testbed.kube import CHART

FILE = CHART / "files/dashboard.json"
DASHBOARD = json.loads(FILE.read_text())
VARIABLES = {each["name"]: each for each in DASHBOARD["templating"]["list"][1:]}
QUERIES = {
    (panel["title"], target["legendFormat"]): target["expr"]
    for panel in DASHBOARD["panels"]
    for target in panel.get("targets", ())
}


def filled(expression, chosen):
    """As Grafana's `regex` format does. A variable that is not given is All."""

    def value(found):
        if found[1] not in chosen:
            return VARIABLES[found[1]].get("allValue", "none")
        values = [re.sub(r"[\\^$*+?.()|\[\]{}/]", r"\\\g<0>", each) for each in np.atleast_1d(chosen[found[1]])]
        return values[0] if len(values) == 1 else f"({'|'.join(values)})"

    return re.sub(r"\$\{(\w+):regex}", value, expression.replace("$__rate_interval", "5m").replace("$__range", "1h"))


def posted(url, expression, moment):
    fields = {"query": expression, "time": str(moment)}
    answer = urllib3.request("POST", f"{url}/api/v1/query", fields=fields, timeout=60).json()
    assert answer["status"] == "success", answer
    return [(each["metric"], float(each["value"][1])) for each in answer["data"]["result"]]

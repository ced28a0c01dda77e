"""The clusters that were captured under YuniKorn, Kueue and Kubeflow's operator, behind the CLI."""

from tests.testbed.api import api_of, kubeconfig
from tests.testbed.simulated import CAPTURES, capture


def captured_objects(*paths):
    return [each for path in paths if (CAPTURES / path).exists() for each in capture(path)["items"]]


def yunikorn_objects(case):
    return captured_objects(f"yunikorn/{case}.pods.json", f"yunikorn/{case}.jobs.json")


def yunikorn_replies(case):
    """As the stand-in takes them."""
    return {
        "root": capture(f"yunikorn/{case}.rest-queues.json"),
        "active": capture(f"yunikorn/{case}.rest-applications-active.json"),
        "completed": capture("yunikorn/rest-applications-completed.json"),
        "rejected": capture("yunikorn/2-queue-tree.rest-applications-rejected.json"),
    }


def cluster_flags(serve, folder, objects, refuses=lambda path: False, asked=None):
    answer = api_of(objects)

    def guarded(request):
        path = request.path.partition("?")[0]
        if asked is not None:
            asked.append(request.path)
        return (403, {"message": "forbidden"}) if refuses(path) else answer(request)

    return "--kubeconfig", kubeconfig(folder / "kubeconfig", serve(guarded))


def reader_flags(serve, case):
    scrape = (CAPTURES / f"yunikorn/{case}.reader-metrics.txt").read_bytes()
    return "--reader", serve(lambda request: (200, scrape))


def named(objects, name, kind=None):
    return [each for each in objects if each["metadata"]["name"].startswith(name) and kind in (None, each["kind"])]

import json
import re
import shutil
import sys

import pytest

from tests.distributed.cluster.network import finish
from tests.distributed.cluster.test_cluster import BRIEF
from tests.distributed.tuning.watching import until
from tests.helpers import TESTS

pytestmark = pytest.mark.cluster
DOCS = TESTS.parent / "docs"
_QUERY = """
import sys, requests
replies = [requests.get("http://127.0.0.1:9090/api/v1/query", {"query": query}).json() for query in sys.argv[1:]]
print([bool(reply["data"]["result"]) for reply in replies])
"""


def test_a_run_shows_in_the_browser_and_in_prometheus(network, save):
    experiment = save("shown", BRIEF["world-models"] | {"inference": "server", "stop": {"minutes": 15}, "workers": 2})
    panels = json.loads((DOCS / "grafana.json").read_text())["panels"]
    queries = [
        panel["targets"][0]["expr"].replace("$run", "shown").replace("$__rate_interval", "2m") for panel in panels
    ]
    shutil.copy(DOCS / "prometheus.yaml", network.head.home / ".ray")
    command = "prometheus --config.file .ray/prometheus.yaml --web.listen-address 127.0.0.1:9090 2>prometheus.log"
    prometheus = network.head.start("sh", "-c", f"echo $$; exec {command}")
    pid = int(prometheus.stdout.readline())
    launching = network.laptop.start("raywm", "launch", experiment, "--cluster", "cluster.yaml")
    try:
        url = next(found[1] for line in launching.stdout if (found := re.match(r"Ray dashboard: (\S+)", line)))
        names = [f"shown/seed0/{actor}" for actor in ("driver", "rollout-0", "rollout-1", "server-0")]
        page = network.laptop.run(sys.executable, TESTS / "distributed" / "cluster" / "browse.py", url, *names)
        assert all(name in page for name in names)
        until(lambda: network.head.run(sys.executable, "-c", _QUERY, *queries).strip() == str([True] * 8), 120, 3)
    finally:
        network.head.run("sh", "-c", f"kill {pid}")
        prometheus.communicate()
        network.raywm("stop", "runs/shown")
    finish(launching, 130)

import os
import shutil
import sys
from pathlib import Path

import httpx
import pytest

from support.workspace import free_port, wait_until

EXAMPLE = Path(__file__).parents[3] / "examples/fulfilment"


@pytest.mark.soak
def test_orders_are_shipped_or_parked(cluster, workspace):
    shutil.copytree(EXAMPLE, workspace.folder, dirs_exist_ok=True)
    port, script = free_port(), (workspace / "orders.sql").read_text()
    workspace.write("orders.sql", script.replace("8080", str(port)))
    run = cluster.spawn("run", "orders.sql", "--checkpoint-interval", "100ms")
    workspace.spawn(sys.executable, "stages.py", env=os.environ | cluster.environment)
    order = {"type": "order.placed", "cents": 2900}
    orders = [order | {"order_id": n, "sku": sku} for n, sku in enumerate(["anvil", "kettle"])]

    def post():
        try:
            return httpx.post(f"http://127.0.0.1:{port}", json=orders, trust_env=False).is_success
        except httpx.ConnectError:
            return False

    run.wait_until(post)
    (shipment,) = wait_until(lambda: workspace.output("out/shipments"))
    assert (shipment["order_id"], shipment["label"]) == (1, "Leeds-1")
    (parked,) = wait_until(lambda: cluster.client.instances("fulfil", "parked"), pause=0.1)
    assert (parked["stage"], parked["error"]) == ("reserve", "KeyError: 'anvil'")
    run.stop()

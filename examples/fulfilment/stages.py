"""The stages of orders.sql. Each could be a program of its own, in as many copies as needed."""

import tailrace

client = tailrace.Client()

STOCK = {"kettle": "Leeds", "teapot": "Stoke"}


@client.stage("fulfil", "reserve")
def reserve(task: tailrace.StageTask) -> dict[str, str]:
    # An unknown product raises, so its order is tried three times and then parked.
    return {"warehouse": STOCK[task.event["sku"]]}


@client.stage("fulfil", "charge")
def charge(task: tailrace.StageTask) -> dict[str, object]:
    # A task may run twice, so a payment service must be given task.id as the idempotency key.
    return {"receipt": task.id, "cents": task.event["cents"]}


@client.stage("fulfil", "ship")
def ship(task: tailrace.StageTask) -> dict[str, str]:
    return {"label": f"{task.outputs['reserve']['warehouse']}-{task.event['order_id']}"}


client.run_stages()

"""usage: one_task.py PACKAGE MASTER_URL

Runs one task with mesoshttp or its fork avmesos, and prints each of the task's states. It makes no
call beyond what the task needs, and asks for no capability.
"""

import importlib
import os
import sys

package, master_url = sys.argv[1:]
MesosClient = importlib.import_module(f"{package}.client").MesosClient
resources = [
    {"name": name, "type": "SCALAR", "scalar": {"value": value}}
    for name, value in (("cpus", 0.1), ("mem", 32))
]
waiting = [{"name": "t", "task_id": {"value": "t"}, "command": {"value": "true"}}]


def on_offers(offers):
    if waiting:
        place = {"agent_id": offers[0].get_offer()["agent_id"], "resources": resources}
        offers[0].accept([waiting.pop() | place])


def on_update(update):
    state = update["status"]["state"]
    print(state, flush=True)
    if state not in ("TASK_STARTING", "TASK_RUNNING"):
        os._exit(0)  # the client would stop only at the next event


client = MesosClient([master_url], max_reconnect=1)
client.on(MesosClient.OFFERS, on_offers)
client.on(MesosClient.UPDATE, on_update)
client.register()

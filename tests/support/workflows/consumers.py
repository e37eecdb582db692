"""A consumer of the stages named on its command line. It notes each call in a file of its own."""

import json
import os
import sys
import time

import tailrace

workflow, seconds, *stages = sys.argv[1:]
client = tailrace.Client()
journal = os.open(f"calls-{os.getpid()}.json", os.O_WRONLY | os.O_APPEND | os.O_CREAT)

for stage in stages:

    @client.stage(workflow, stage, concurrency=4)
    def work(task, stage=stage):
        call = {"stage": stage, "n": task.event["n"], "id": task.id, "attempt": task.attempt}
        os.write(journal, f"{json.dumps(call)}\n".encode())
        time.sleep(float(seconds))
        # It shows that each stage was given the very outputs that were kept.
        return {"by": f"{os.getpid()}/{task.attempt}", "saw": task.outputs}


client.run_stages()

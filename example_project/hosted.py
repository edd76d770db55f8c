"""The workflow as a platform would host it: runs are started, then awaited, and can be pinned.

pytest --cef-dataset triage --cef-target hosted:Platform --cef-workflow-version 1.5.0
"""

import triage
import triage_next

DEPLOYED = {"1.4.0": triage.run, "1.5.0": triage_next.run}
LIVE = "1.4.0"


class Platform:
    def __init__(self):
        self.pins = {}
        self.results = {}

    def start(self, input, context):
        pinned = (version for prefix, version in self.pins.items() if context.id.startswith(prefix))
        self.results[context.id] = DEPLOYED[next(pinned, LIVE)](input)

    def wait_for_end(self, context):
        return self.results.pop(context.id)

    def metrics(self, context):
        return {"steps": 1}

    def pin_version(self, version, context_prefix):
        if version not in DEPLOYED:
            raise LookupError(f"{version} is not deployed")
        self.pins[context_prefix] = version
        return lambda: self.pins.pop(context_prefix)

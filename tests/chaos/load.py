"""The work: shots whose tasks write their starts and ends in a ledger, and what the farm says of them afterwards."""

from tests.support.processes import job

LICENCES = 5
IN_FLIGHT = 4
LEDGER_BYTES_PER_TASK = 100
LONG_LOG_LINES = 30_000

# Appends to one file are atomic, so the ledger's order is the order in which things happened.
TASK = f"""
echo "start $HARROW_ATTEMPT_ID" >> "$LEDGER"
echo "began $HARROW_ATTEMPT_ID"
code=0
case $1 in
  *50) sleep 1.5 ;;
  *25) sleep 0.1; seq {LONG_LOG_LINES} ;;
  *0) sleep 0.05 ;;
  13) case $HARROW_ATTEMPT_ID in */1) code=7 ;; esac ;;
esac
echo "ended $HARROW_ATTEMPT_ID"
echo "end $HARROW_ATTEMPT_ID $code" >> "$LEDGER"
exit $code
"""


def shot(name, frames, ledger, after):
    """Tasks 1 to `frames` render, as many more each composite one frame, and the last makes the movie."""
    each_frame = {"command": ["sh", "-c", TASK, "-", "$(FRAME)"], "frames": f"1-{frames}", "retries": 1}
    steps = [
        {"name": "render", **each_frame, "limits": ["licence"]},
        {"name": "comp", **each_frame, "needs": [{"step": "render", "frames": {}}]},
        {"name": "movie", "command": ["sh", "-c", TASK, "-", "1"], "needs": [{"step": "comp"}]},
    ]
    return job(name=name, steps=steps, env={"LEDGER": str(ledger)}, afterJobs=after)


class Load:
    def __init__(self, rig, frames):
        self.rig, self.frames, self.ledger = rig, frames, rig.folder / "ledger"
        self.acknowledged, self.unfinished = [], []
        self.ledger.touch()
        rig.insist("PUT", "/limits/licence", json={"metadata": {"name": "licence"}, "spec": {"max": LICENCES}})

    @property
    def tasks(self):
        return len(self.acknowledged) * (2 * self.frames + 1)

    @property
    def progress(self):
        """Roughly how many tasks have run."""
        return self.ledger.stat().st_size // LEDGER_BYTES_PER_TASK

    def top_up(self):
        """A submission whose reply is lost is sent again. One that was acknowledged never is."""
        if len(self.watch()) < IN_FLIGHT:
            name = f"shot{len(self.acknowledged) + 1}"
            after = [it["metadata"]["name"] for it in self.unfinished[-1:] if len(self.acknowledged) % 3 == 2]
            reply = self.rig.ask("PUT", f"/jobs/{name}", json=shot(name, self.frames, self.ledger, after))
            if reply and reply.is_success:
                self.acknowledged.append(reply.json())
                self.unfinished.append(reply.json())

    def watch(self):
        """The jobs that may still run."""
        for manifest in list(self.unfinished):
            reply = self.rig.ask("GET", f"/jobs/{manifest['metadata']['name']}")
            if reply and (reply.status_code == 404 or reply.json()["status"]["phase"] in ("Succeeded", "Failed")):
                self.unfinished.remove(manifest)
        return self.unfinished

    def accounts(self):
        """By name: each job, with its events, its tasks, their attempts and their logs."""
        jobs = self.rig.insist("GET", "/jobs", params={"limit": 10_000})["items"]
        for each in jobs:
            each["events"] = self.rig.insist("GET", f"/jobs/{each['status']['jid']}/events")["items"]
            path = f"/jobs/{each['status']['jid']}/tasks"
            each["tasks"] = self.rig.insist("GET", path, params={"limit": 10_000})["items"]
            for task in each["tasks"]:
                again = task["attempts"] != 1
                task["history"] = (
                    self.rig.insist("GET", f"{path}/{task['tid']}")["history"] if again else [task["last"]]
                )
                log = self.rig.disk.outside / task["log"].removeprefix("/tractor/")
                task["output"] = log.read_text() if log.exists() else ""
        return {each["metadata"]["name"]: each for each in jobs}

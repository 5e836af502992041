"""Runs fakepve as a process of its own. Its command line cannot make API tokens, so this takes them from a file."""

import asyncio
import json
import sys
from pathlib import Path
from typing import Any

from fakepve import FakePve


async def serve(setup: dict[str, Any]) -> None:
    pve = FakePve(host="127.0.0.1", port=setup["port"])
    pve.time_scale = 0.05
    pve.apitokens.update(setup["tokens"])
    pve.storages["local-lvm"]["avail"] = setup["freeBytes"]
    for user, where, privileges in setup["grants"]:
        pve.grant(user, where, *privileges)
    for vmid, config in setup["machines"].items():
        # To a running machine, a change of its disks would only be pending.
        pve.add_vm(int(vmid), f"vm{vmid}", status="stopped", config=config, pool=setup["pools"].get(vmid))
    await pve.start("server.crt", "server.key")
    await asyncio.Event().wait()


asyncio.run(serve(json.loads(Path(sys.argv[1]).read_text())))

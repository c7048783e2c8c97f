"""How a server in Kubernetes gets its specs and its blades. It is a part for `running`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from harrow_cli.server.run import Server
from harrow_operator.operator import Operator


@asynccontextmanager
async def in_cluster(server: Server, namespace: str) -> AsyncIterator[None]:
    services = server.services
    operator = Operator(services.desk.intake, server.scaler, namespace)
    services.desk.specs = operator.specs
    services.authenticators += [operator.people.authenticate, operator.pods.authenticate]
    services.checks.append(operator.trouble)
    async with operator.kubernetes.client:
        loops = list(map(server.keep_running, operator.loops()))
        try:
            yield
        finally:
            for loop in loops:
                loop.cancel()

"""What the routes work with. The command line builds it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from starlette.requests import HTTPConnection

from harrow_api.tokens import Tokens
from harrow_engine.desk import Desk
from harrow_engine.elastic.planner import Planner
from harrow_engine.engine import Engine
from harrow_engine.farm.farm import Farm
from harrow_engine.forecast.forecaster import Forecaster
from harrow_engine.identity import Authenticator
from harrow_engine.job_cache import JobCache


@dataclass
class Services:
    engine: Engine
    desk: Desk
    planner: Planner
    forecaster: Forecaster
    tokens: Tokens
    authenticators: list[Authenticator]  # asked in turn about a bearer token that is not one of ours
    checks: list[Callable[[], str]]  # each answers with what keeps the server from being ready, or ""
    reload_settings: Callable[[], Awaitable[None]]  # raises Invalid, and changes nothing, if they are broken

    @property
    def farm(self) -> Farm:
        return self.engine.farm

    @property
    def jobs(self) -> JobCache:
        return self.desk.jobs


def services_of(connection: HTTPConnection) -> Services:
    services: Services = connection.app.state.services
    return services

"""What Harrow refuses, and why. The server raises these and the client raises them again."""


class HarrowError(Exception):
    """A failure with a message that is meant for the user."""

    status = 500


class Invalid(HarrowError, ValueError):
    """The input is wrong. The message names the place."""

    status = 422


class Unauthenticated(HarrowError):
    status = 401


class Forbidden(HarrowError):
    status = 403


class NotFound(HarrowError):
    status = 404


class Conflict(HarrowError):
    """The request is well formed, but the farm's present state rules it out."""

    status = 409


class TooLarge(HarrowError):
    status = 413


class Unavailable(HarrowError):
    """Something Harrow depends on is down. The same request may work later."""

    status = 503

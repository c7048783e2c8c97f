"""The engine's end of the socket that each blade opens."""

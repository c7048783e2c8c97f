"""Why a job waits. The obstacles come from the dispatcher's own rules; this package only finds and words them."""

from harrow_engine.why.details import Explanation, explain
from harrow_engine.why.finding import obstacles
from harrow_engine.why.words import summary

__all__ = ["Explanation", "explain", "obstacles", "summary"]

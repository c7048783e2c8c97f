"""Reads the Job operator's own options into the fields of a JobSpec."""

from typing import Any

from harrow.errors import Invalid
from harrow_api.tractor.script import tcl
from harrow_api.tractor.script.statements import Notes, Options
from harrow_api.tractor.script.values import Values, present

_OLDER_NAMES = {"-project": "-projects", "-pause": "-paused", "-pbias": "-priority"}


def current_names(options: Options) -> Options:
    renamed = {new: options[old] for old, new in _OLDER_NAMES.items() if old in options}
    return renamed | {option: value for option, value in options.items() if option not in _OLDER_NAMES}


def spec_fields(values: Values) -> dict[str, Any]:
    priority, after = values.number("-priority"), values.time("-after")
    return present(
        title=values.text("-title"),
        comment=values.text("-comment"),
        paused=values.flag("-paused") or priority < 0,
        priority=abs(priority + 1) if priority < 0 else priority,
        tier=values.resource("-tier"),
        service=values.service(),
        limits=values.names("-tags"),
        maxActive=values.count("-maxactive"),
        after=after and after.isoformat(),
        afterJobs=[str(jid) for jid in values.integers("-afterjids") if jid > 0],
        workingDir=values.word("-spoolcwd"),
    )


def attributes(values: Values, notes: Notes) -> dict[str, str]:
    """The options that have no field, as text. Lists are written as in a script."""
    found = present(
        projects=tcl.join_list(values.words("-projects")),
        crews=tcl.join_list(values.words("-crews")),
        envkey=tcl.join_list(values.environment_keys()),
        dirmaps=tcl.join_list(map(tcl.join_list, _dirmaps(values))),
        minslots=values.count("-atleast"),
        maxslots=values.count("-atmost"),
        serialsubtasks=int(values.flag("-serialsubtasks")),
        metadata=values.text("-metadata"),
        editpolicy=values.word("-editpolicy"),
        etalevel=values.count("-etalevel"),
        spoolhost=values.word("-spoolhost"),
        spoolfile=values.word("-spoolfile"),
        mail=int(values.flag("-mail")),
    )
    for option in "crews", "editpolicy", "etalevel":
        if found.get(option, 1) != 1:
            notes.add(f"Job -{option} is stored, and has no effect")
    return {name: str(value) for name, value in found.items()}


def _dirmaps(values: Values) -> list[list[str]]:
    dirmaps = []
    for entry in values.split(values.take("-dirmaps")):
        # The outer split has dealt with doubled backslashes.
        parts = tcl.split_list(entry) if isinstance(entry, str) else list(entry)
        if len(parts) not in (0, 3):
            raise Invalid(f"each of -dirmaps is {{from to zone}}, not {str(entry)[:80]!r}")
        if parts:
            dirmaps.append(parts)
    return dirmaps

"""`harrow password`."""

from pathlib import Path

import click


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.argument("user")
@click.password_option()
def password(file: Path, user: str, password: str) -> None:
    """Set a user's password for Tractor logins, in the file that tractor.passwordFile names."""
    from harrow_api.tractor.admission.passwords import set_password

    set_password(file, user, password)

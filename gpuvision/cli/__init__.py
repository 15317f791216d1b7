"""The `gpuvision` command."""

import typer

import gpuvision as gv
from gpuvision.cli import basics, course, jobs

app = typer.Typer(help=gv.__doc__, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(basics.demo)
app.command()(basics.info)
app.command(context_settings={"ignore_unknown_options": True})(course.lab)
app.command()(jobs.run)
app.command()(jobs.optimize)


def main() -> None:
    app(prog_name="gpuvision", windows_expand_args=False)  # "shots/*.png" is one recording, not many

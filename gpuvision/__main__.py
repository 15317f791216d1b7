from gpuvision.cli import app

app(prog_name="gpuvision")

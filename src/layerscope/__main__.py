"""The `layerscope` command."""

# The built-in half of `signal`: importing that module takes long enough for a Ctrl+C to fall into it.
import _signal  # type: ignore[import-not-found]


def main() -> int:
    """Before and after the command handles Ctrl+C itself, it ends the process without a traceback."""
    if _signal.getsignal(_signal.SIGINT) is _signal.default_int_handler:
        _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
    from .app.cli.main import main as command

    return command()


if __name__ == "__main__":
    raise SystemExit(main())

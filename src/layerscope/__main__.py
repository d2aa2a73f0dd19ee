"""The commands `layerscope` and `layerscope-window`."""

# The built-in half of `signal`: importing that module takes long enough for a Ctrl+C to fall into it.
import _signal  # type: ignore[import-not-found]


def main() -> int:
    """Before and after the command handles Ctrl+C itself, it ends the process without a traceback."""
    if _signal.getsignal(_signal.SIGINT) is _signal.default_int_handler:
        _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
    from .app.cli.main import main as command

    return command()


def window() -> int:
    """The same as `layerscope open`, but on Windows without a console."""
    from .app.cli.main import window_main

    return window_main()


if __name__ == "__main__":
    raise SystemExit(main())

"""The `contrastive` command."""

import gc
import inspect
import signal
import sys
from collections.abc import Sequence

import contrastive
from contrastive.errors import UserError

_USAGE = """usage: contrastive COMMAND [--config FILE.yaml] [options]

{}

`contrastive COMMAND --help` lists a command's options."""


def main(words: Sequence[str] | None = None) -> int:
    """Run a command line and return its exit status. A fault that the user can put right gives one line."""
    name, *rest = (sys.argv[1:] if words is None else words) or ["--help"]
    if name in ("-h", "--help"):
        print(_USAGE.format("\n".join(f"  {name:<12}{text}" for name, text in contrastive.COMMANDS.items())))
        return 0
    try:
        if name not in contrastive.COMMANDS:
            raise UserError(f"unknown command {name}; choose from {', '.join(contrastive.COMMANDS)}")
        gc.disable()  # Imports make millions of objects that live for good. The collector is spared searching them.
        from contrastive.config.parsing import parse

        command, kind = getattr(contrastive, name), getattr(contrastive, f"{name.title()}Config")
        gc.freeze()
        gc.enable()
        command(parse(kind, rest, f"contrastive {name}", inspect.getdoc(sys.modules[command.__module__])))
    except (UserError, OSError) as error:
        message = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)
        print("error:", *message.splitlines(), file=sys.stderr)
        return 1
    except KeyboardInterrupt as stop:
        print(str(stop) or "Stopped", file=sys.stderr)
        return 128 + getattr(stop, "signal", signal.SIGINT)
    finally:
        gc.unfreeze()  # Frozen objects are never freed, which libraries' native code reports as leaks at exit.
    return 0

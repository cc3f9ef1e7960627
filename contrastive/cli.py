"""The `contrastive` command."""

import gc
import inspect
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import contrastive
from contrastive.errors import UserError

_USAGE = """usage: contrastive COMMAND [--config FILE.yaml] [options]

  pretrain    Pre-train an encoder; with labels, probe it and report on its robustness
  probe       Train a classifier, for one label an image or several, on a frozen encoder
  finetune    Train an encoder and its classifier together, with labels
  robustness  Score a classifier on perturbed test sets and write a report
  sweep       Train a grid of settings with several seeds, and compare the runs
  compare     Put runs side by side, with paired differences
  predict     Write each image's predicted class to a CSV
  embed       Write each image's features to a file; with --reduce, a map of them too
  export      Write the model as ONNX, or its backbone as safetensors
  preview     Draw originals, attention maps, erased regions and both training views
  dictionary  Learn a sparse-coding encoder, with no labels and no back-propagation
  match       Match the keypoints of two images, and find the homography between them

`contrastive COMMAND --help` lists a command's options."""


def main(words: Sequence[str] | None = None) -> int:
    """Run a command line and return its exit status. A fault that the user can put right gives one line."""
    name, *rest = (sys.argv[1:] if words is None else words) or ["--help"]
    if name in ("-h", "--help"):
        print(_USAGE)
        return 0
    try:
        if name not in contrastive.COMMANDS:
            raise UserError(f"unknown command {name}; choose from {', '.join(contrastive.COMMANDS)}")
        with _without_collecting():
            from contrastive.arguments import parse

            command, kind = getattr(contrastive, name), getattr(contrastive, f"{name.title()}Config")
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


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Imports make millions of objects that live for good. Spare the garbage collector from searching them."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()

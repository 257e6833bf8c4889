"""What `generate.py` and `server.py` share."""

import argparse
import sys
from collections.abc import Callable

from checkpoint import DEFAULT_MODEL
from formats import FORMATS

import htp


def parser_with_model(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a name on Hugging Face, or a folder")
    parser.add_argument("--precision", default="f32", choices=FORMATS, help="of the weights")
    return parser


def between(least: int, most: int = 2**31 - 1) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"{text} is not from {least} to {most}")
        return int(text)

    return integer


def described(error: htp.Error) -> str:
    return f"{error.message}; {error.hint}" if error.hint else error.message


def run(main: Callable[[], None]) -> None:
    try:
        main()
    except htp.Error as error:
        sys.exit(f"error: {described(error)}")
    except MemoryError as error:
        sys.exit(f"error: out of memory ({error}); use a smaller cache, precision or model")
    except KeyboardInterrupt:
        sys.exit(130)

"""Parsing a command line, running the command, and mapping its errors to exit statuses."""

import argparse
import sys
from collections.abc import Callable, Sequence
from functools import partial

import tyro

from cluster.errors import NonRetryableError, RunAbortedError, StartupError, redact_argument
from cluster.faults.signals import SigtermHandler, install_sigterm_handler
from jobs.command.config_file import read_arguments
from jobs.command.streams import StdoutClosedError, redact_standard_streams

EXIT_SUCCESS, EXIT_FAILURE, EXIT_STARTUP_ERROR = 0, 1, 2
EXIT_INTERRUPTED, EXIT_BROKEN_PIPE, EXIT_TERMINATED = 130, 141, 143
_RESUME_HINT = "Completed results are kept; the same command resumes."


@redact_standard_streams()
def run_command[T](
    options_type: type[T],
    command: Callable[[T], int],
    arguments: Sequence[str] | None = None,
    program: str | None = None,
) -> int:
    """Parse `arguments` (or `sys.argv`) as `options_type`, call `command` and return the exit status.

    `program` is the name in the usage text. An expected error prints a message, not a traceback.
    """
    arguments, sigterm_handler = sys.argv[1:] if arguments is None else arguments, SigtermHandler()
    try:
        try:
            with install_sigterm_handler(sigterm_handler):
                return command(parse_options(options_type, arguments, program))
        finally:
            print(end="", flush=True)
    except StdoutClosedError:
        return EXIT_BROKEN_PIPE
    except (StartupError, NonRetryableError) as error:
        print(f"error: {error}", file=sys.stderr)
        return EXIT_STARTUP_ERROR if isinstance(error, StartupError) else EXIT_FAILURE
    except RunAbortedError as error:
        print(f"error: {error}\n{_RESUME_HINT}", file=sys.stderr)
        return EXIT_FAILURE
    except KeyboardInterrupt:
        print(f"Interrupted. {_RESUME_HINT}", file=sys.stderr)
        return EXIT_TERMINATED if sigterm_handler.is_triggered else EXIT_INTERRUPTED


def parse_options[T](options_type: type[T], arguments: Sequence[str], program: str | None = None) -> T:
    """Parse `arguments` and their `--config` file into `options_type`. Exit for `--help` or bad syntax."""
    config_parser = argparse.ArgumentParser(program, add_help=False, allow_abbrev=False)
    config_parser.add_argument("--config")
    config_path = config_parser.parse_known_args(arguments)[0].config
    all_arguments = [*(read_arguments(config_path, options_type) if config_path else []), *arguments]
    tyro_config = (tyro.conf.OmitArgPrefixes, tyro.conf.HelptextFromCommentsOff)  # One flag per leaf field.
    parse_arguments = partial(tyro.cli, options_type, prog=program, config=tyro_config)
    try:
        # tyro wraps the arguments that an error quotes across lines, after which no URI can be recognized.
        if (redacted_arguments := list(map(redact_argument, all_arguments))) != all_arguments:
            parse_arguments(args=redacted_arguments)
        return parse_arguments(args=all_arguments)
    except SystemExit as error:
        if error.code and config_path:
            print(f"These options include those in {config_path}.", file=sys.stderr)
        raise

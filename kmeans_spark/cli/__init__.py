"""The command line: options, commands and terminal output."""

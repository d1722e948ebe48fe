"""The symbolic route: one trace with symbolic sizes, which saves tracing each new shape."""

"""Finding mistakes in transformed code: `debug_nans` and `debug_print`."""

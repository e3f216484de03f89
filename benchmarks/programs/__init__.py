"""The programs, each written once for any library in `harness.libraries`."""

from . import (  # noqa: F401
    control,
    fresh,
    gaussian_processes,
    held_out,
    jobs,
    particles,
    pdes,
    pricing,
    recurrent,
    time_series,
    variational,
    vision,
)

"""Write Philox4x32's words to standard output without end, for a battery of statistical tests.

With more than one stream, the words come from that many children of `split` in turn.
"""

import argparse
import signal
import sys

import numpy as np

import tangens as tg
from tangens.random import Bits, Philox4x32

WORDS_AT_ONCE = 2**18


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("streams", type=int)
    streams = parser.parse_args().streams
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)

    def draw(rng):
        return rng.draw(Bits(np.uint32), WORDS_AT_ONCE // streams)

    rng = Philox4x32(0)
    if streams > 1:
        rng, draw = rng.split(streams), tg.jit(tg.vmap(draw, out_axes=(1, 0)))
    while True:
        words, rng = draw(rng)
        sys.stdout.buffer.write(words.data)


if __name__ == "__main__":
    main()

"""With one path, writes noise there. With two, fails unless the second is far quieter."""

import random
import sys
import wave
from array import array


def energy(path: str) -> int:
    with wave.open(path) as sound:
        return sum(sample**2 for sample in array("h", sound.readframes(sound.getnframes())))


if len(sys.argv) == 2:
    with wave.open(sys.argv[1], "w") as noise:
        noise.setparams((1, 2, 16000, 0, "NONE", ""))
        noise.writeframes(array("h", random.Random(0).choices(range(-2000, 2000), k=16000)))
elif not 0 < 100 * energy(sys.argv[2]) < energy(sys.argv[1]):
    sys.exit("error: the noise is still there")

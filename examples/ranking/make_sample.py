"""Prints made-up impressions in the form that train.py reads."""

import csv
import math
import random
import sys

ROWS = 20_000
AUDIENCES = {"lapsed": -0.4, "high_value": 1.1, "clicked": 0.8}
SYSTEMS = {"android": 0.0, "ios": 0.3, "harmony": -0.2}
PLACES = {"CN|Beijing": 0.4, "CN|Fujian": -0.1, "unknown": -0.6}


def main() -> None:
    chance = random.Random(1)
    out = csv.writer(sys.stdout, lineterminator="\n")
    out.writerow(["converted", "audiences", "os", "regions", "hour"])
    for _ in range(ROWS):
        audiences = [name for name in AUDIENCES if chance.random() < 0.3]
        system, place, hour = chance.choice(list(SYSTEMS)), chance.choice(list(PLACES)), chance.randrange(24)
        odds = -3 + sum(AUDIENCES[name] for name in audiences) + SYSTEMS[system] + PLACES[place] + 0.5 * (hour >= 19)
        out.writerow([int(chance.random() < 1 / (1 + math.exp(-odds))), "|".join(audiences), system, place, hour])


if __name__ == "__main__":
    main()

"""How far the frequencies in a random sample may stray from their probabilities."""

import math

FALSE_ALARM_CHANCE = 1e-12


def frequency_tolerance(draws, outcomes):
    """A right sampler misses any of `outcomes` probabilities by this much with at most FALSE_ALARM_CHANCE.

    This is Hoeffding's inequality with a union bound. It holds for draws with or without replacement.
    """
    return math.sqrt(math.log(2 * outcomes / FALSE_ALARM_CHANCE) / (2 * draws))

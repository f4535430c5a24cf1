import sys

from greeting import GREETING

print(GREETING, "from", sys.prefix)

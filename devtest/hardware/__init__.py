"""The requirement language, facts about a machine, and device backends. Importing this loads no torch."""

"""Merges coverage into one LCOV file, as Bazel asks: that of one test, or the reports of all tests."""

import argparse
import gzip
import json
import os
from collections import Counter, defaultdict
from pathlib import Path

# For each source file, how often each record was hit. A record is an LCOV line without its count.
Hits = defaultdict[str, Counter[tuple[str, str]]]

_TOTALS = {"FNDA": ("FNF", "FNH"), "BRDA": ("BRF", "BRH"), "DA": ("LF", "LH")}


def read_lcov(path: Path, hits: Hits) -> None:
    source = ""
    for line in path.read_text(errors="surrogateescape").splitlines():
        kind, _, fields = line.partition(":")
        if kind == "SF":
            source = fields
        elif kind == "FN":
            hits[source][kind, fields] = 0
        elif kind == "FNDA":
            count, _, name = fields.partition(",")
            hits[source][kind, name] += int(count)
        elif kind == "BRDA":
            place, _, count = fields.rpartition(",")
            hits[source][kind, place] += 0 if count == "-" else int(count)
        elif kind == "DA":
            number, count, *_ = fields.split(",")
            hits[source][kind, number] += int(count)


def read_gcov(path: Path, hits: Hits) -> None:
    for file in json.loads(gzip.decompress(path.read_bytes()))["files"]:
        source = os.path.normpath(file["file"]).removeprefix("/proc/self/cwd/")
        for line in file["lines"]:
            hits[source]["DA", str(line["line_number"])] += line["count"]


def lcov_record(source: str, hits: Counter[tuple[str, str]]) -> str:
    lines = [f"SF:{source}", *(f"FN:{key}" for kind, key in hits if kind == "FN")]
    for kind, (found, hit) in _TOTALS.items():
        # By length first, which puts line numbers in order.
        keys = sorted((key for each, key in hits if each == kind), key=lambda key: (len(key), key))
        counts = [hits[kind, key] for key in keys]
        for key, count in zip(keys, counts, strict=True):
            lines.append(f"{kind}:{count},{key}" if kind == "FNDA" else f"{kind}:{key},{count}")
        if keys:
            lines += [f"{found}:{len(keys)}", f"{hit}:{sum(map(bool, counts))}"]
    return "\n".join([*lines, "end_of_record\n"])


def listed_in(file: Path | None) -> list[str]:
    return file.read_text(errors="surrogateescape").splitlines() if file else []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag in ("coverage_dir", "output_file", "reports_file", "source_file_manifest", "sources_to_replace_file"):
        parser.add_argument(f"--{flag}", type=Path)
    args, _ = parser.parse_known_args()

    hits: Hits = defaultdict(Counter)
    for path in args.coverage_dir.rglob("*") if args.coverage_dir else map(Path, listed_in(args.reports_file)):
        if path.name.endswith(".gcov.json.gz"):
            read_gcov(path, hits)
        elif path.suffix in (".dat", ".info") and path.is_file():
            read_lcov(path, hits)
    # A header with `include_prefix` is compiled under another name.
    for line in listed_in(args.sources_to_replace_file):
        compiled, _, source = line.partition(":")
        if compiled in hits:
            hits[source].update(hits.pop(compiled))
    wanted = set(listed_in(args.source_file_manifest)) if args.source_file_manifest else set(hits)
    records = [lcov_record(source, hits[source]) for source in sorted(wanted & set(hits)) if hits[source]]
    args.output_file.write_text("".join(records), errors="surrogateescape")


if __name__ == "__main__":
    main()

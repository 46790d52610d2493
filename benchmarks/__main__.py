"""Times symfuse beside its peers, checks every answer, and prints the tables of docs/performance.md."""

import argparse
import importlib.metadata
import json
import os
import sys
from pathlib import Path

from benchmarks import engines, generation, model_files, operators, peaks, peers, report, serving


def main() -> int:
    from benchmarks.workloads import WORKLOADS

    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument(
        "only",
        nargs="*",
        help="workloads, suites (fusion, models, overhead, deployed, quantized, operators, serving, generation) "
        "or one of " + ", ".join([*operators.FAMILIES, *serving.MEASURES, *generation.MODELS]),
    )
    parser.add_argument("--engines", default="ort,openvino,inductor,eager", help="the peers (default: %(default)s)")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--json", type=Path, help="also write every figure here")
    parser.add_argument("--chart", type=Path, help="also draw the ratios here, as SVG")
    arguments = parser.parse_args()
    names = list(dict.fromkeys(["symfuse", *arguments.engines.split(",")]))
    if len(names) < 2 or not set(names) <= set(engines.PACKAGES):
        parser.error(f"--engines takes some of {', '.join(report.NAMES)}")
    suites = {name: workload.suite for name, workload in WORKLOADS.items()} | dict.fromkeys(serving.MEASURES, "serving")
    suites |= dict.fromkeys(generation.MODELS, "generation") | dict.fromkeys(operators.FAMILIES, "operators")
    suites |= dict.fromkeys(model_files.DEPLOYED, "deployed") | dict.fromkeys(model_files.QUANTIZED, "quantized")
    if unknown := set(arguments.only) - set(suites) - set(suites.values()):
        parser.error(f"there is no workload or suite named {', '.join(sorted(unknown))}")

    results: report.Results = {
        "versions": {engines.PACKAGES[name]: importlib.metadata.version(engines.PACKAGES[name]) for name in names},
        "peaks": peaks.machine_peaks(arguments.threads),
        "workloads": {},
        "serving": {},
        "generation": {},
        "operators": {},
    }
    for name, suite in suites.items():
        if arguments.only and not {name, suite} & set(arguments.only):
            continue
        print(name, file=sys.stderr, flush=True)
        if suite == "serving":
            results["serving"][name] = serving.MEASURES[name](arguments.threads)
        elif suite == "generation":
            results["generation"][name] = generation.measure(name, arguments.threads)
        elif suite == "operators":
            results["operators"][name] = operators.measure(name)
        elif file := model_files.FILES.get(name):
            able = [engine for engine in names if engine in ("symfuse", *file.peers)]
            measured = peers.measure(name, able if len(able) > 1 else [*able, "ort"], arguments.threads)
            measured["symfuse"]["error_limit"] = file.error_limit
            results["workloads"][name] = {"suite": suite, "engines": measured}
        else:
            measured = peers.measure(name, names, arguments.threads)
            results["workloads"][name] = {"suite": suite, "engines": measured} | peaks.demand(name)
        if arguments.json:
            arguments.json.write_text(json.dumps(results, indent=1))
    if arguments.chart:
        arguments.chart.write_text(report.chart(results))
    print(report.markdown(results))
    is_right = all(map(report.score, results["workloads"].values()))
    is_right &= all(trial["is_right"] for trials in results["operators"].values() for trial in trials.values())
    return int(not (is_right and all(map(report.has_right_logits, results["generation"].values()))))


if __name__ == "__main__":
    sys.exit(main())

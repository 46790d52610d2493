"""Results as Markdown tables and an SVG chart."""

import math
import statistics
from collections.abc import Iterable
from typing import Any

from benchmarks import generation

ERROR_LIMIT = 1e-4
NAMES = {"ort": "ONNX Runtime", "openvino": "OpenVINO", "inductor": "torch.compile", "eager": "eager PyTorch"}
STARTED = ("models", "deployed")  # the suites whose start-up is reported

Results = dict[str, Any]


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def ratios(engines: Results) -> list[tuple[float, str]]:
    """For each size, the fastest peer's time over symfuse's, and that peer. A wrong answer scores 0."""
    ours = engines["symfuse"]
    fastest = [
        min((result["seconds"][k], name) for name, result in engines.items() if name != "symfuse")
        for k in range(len(ours["seconds"]))
    ]
    right = ours["error"] <= ours.get("error_limit", ERROR_LIMIT)
    return [(right * seconds / own, name) for (seconds, name), own in zip(fastest, ours["seconds"], strict=True)]


def mean(values: list[float]) -> float:
    return statistics.geometric_mean(values) if all(values) else 0.0


def score(workload: Results) -> float:
    return mean([ratio for ratio, _ in ratios(workload["engines"])])


def share_of_peak(workload: Results, peaks: Results) -> str:
    if "flops" not in workload:
        return ""
    seconds = workload["engines"]["symfuse"]["seconds"][-1]
    arithmetic = workload["flops"] / seconds / 1e9 / peaks["gflops"]
    bandwidth = workload["bytes"] / seconds / 1e9 / peaks["gbytes_per_s"]
    return f"{arithmetic:.0%} of arithmetic" if arithmetic > bandwidth else f"{bandwidth:.0%} of bandwidth"


def latency_row(name: str, workload: Results, peaks: Results) -> list[str]:
    ours = workload["engines"]["symfuse"]
    by_size = ratios(workload["engines"])
    return [
        f"`{name}`",
        ", ".join("x".join(map(str, size)) for size in ours["sizes"]),
        ", ".join(f"{seconds * 1e3:.3g}" for seconds in ours["seconds"]),
        ", ".join(f"{ratio:.2f}" for ratio, _ in by_size),
        f"**{score(workload):.2f}**",
        ", ".join(dict.fromkeys(NAMES[peer] for _, peer in by_size)),
        share_of_peak(workload, peaks),
    ]


def start_row(name: str, engines: Results) -> list[str]:
    cells = [
        ("symfuse", "first_result_s"),
        ("inductor", "first_result_s"),
        ("symfuse", "warm_result_s"),
        ("ort", "warm_result_s"),
    ]
    seconds = [f"{engines[engine][key]:.2f}" if engine in engines else "" for engine, key in cells]
    return [
        f"`{name}`",
        *seconds,
        *(f"{engines[e]['peak_mb']:.0f}" if e in engines else "" for e in ("symfuse", "ort")),
    ]


def has_right_logits(engines: Results) -> bool:
    """Rounded activations move the logits, so they may be twice as far from the exact ones as ONNX Runtime's."""
    return bool(engines["symfuse"]["error"] <= max(2 * engines["ort"]["error"], ERROR_LIMIT))


def generation_rows(name: str, engines: Results) -> Iterable[list[str]]:
    for engine, result in engines.items():
        costs = [f"{result[key]:.2f}" for key in ("first_result_s", "warm_result_s")] + [f"{result['peak_mb']:.0f}"]
        rates = [f"{rate:.0f}" for rate in result["rates"]]
        yield [f"`{name}`", NAMES.get(engine, engine), *rates, f"{result['error']:.0e}", *costs]
    pairs = zip(engines["symfuse"]["rates"], engines["ort"]["rates"], strict=True)
    yield ["", "Ratio", *(f"**{has_right_logits(engines) * ours / theirs:.2f}**" for ours, theirs in pairs), *[""] * 4]


def operator_row(family: str, trials: Results) -> list[str]:
    by_trial = {name: trial["is_right"] * trial["ort"] / trial["symfuse"] for name, trial in trials.items()}
    lowest = sorted(by_trial, key=by_trial.__getitem__)[:3]
    return [
        f"`{family}`",
        str(len(trials)),
        f"**{mean(list(by_trial.values())):.2f}**",
        "; ".join(f"{by_trial[name]:.2f} ({name})" for name in lowest),
    ]


def markdown(results: Results) -> str:
    workloads, peaks = results["workloads"], results["peaks"]
    suites: dict[str, dict[str, float]] = {}
    for name, workload in workloads.items():
        suites.setdefault(workload["suite"], {})[name] = score(workload)
    return "\n".join(
        [
            ", ".join(f"{name} {version}" for name, version in results["versions"].items()) + "\n",
            f"Peaks: {peaks['gflops']:.0f} GFLOP/s, {peaks['gbytes_per_s']:.0f} GB/s\n",
            table(
                ["Suite", "Geometric mean", "Lowest"],
                (
                    [
                        f"`{suite}`",
                        f"{mean(list(s.values())):.2f}",
                        f"{min(s.values()):.2f} (`{min(s, key=s.__getitem__)}`)",
                    ]
                    for suite, s in suites.items()
                ),
            ),
            table(
                ["Workload", "Sizes", "symfuse, ms", "Ratios", "Mean", "Fastest peers", "Share of peak"],
                (latency_row(name, workload, peaks) for name, workload in workloads.items()),
            ),
            table(
                ["Model", "Cold, s", "torch.compile, s", "Warm, s", "ONNX Runtime, s", "Peak, MB", "ONNX Runtime, MB"],
                (start_row(name, w["engines"]) for name, w in workloads.items() if w["suite"] in STARTED),
            ),
            table(
                ["Operators", "Trials", "Geometric mean", "Lowest"],
                (operator_row(family, trials) for family, trials in results["operators"].items()),
            ),
            table(["Measure", "Result"], ([name, str(value)] for name, value in results["serving"].items())),
            table(
                ["Tokens a second", "Engine", *generation.FIGURES, "Error", "Cold, s", "Warm, s", "Peak, MB"],
                (row for name, engines in results["generation"].items() for row in generation_rows(name, engines)),
            ),
        ]
    )


def chart(results: Results) -> str:
    """A bar for each workload's mean ratio, on a logarithmic scale that starts at 1."""
    left, per_doubling, line = 170, 110, 22
    colours = {
        "fusion": "#3b6fb6",
        "models": "#c2622d",
        "overhead": "#6b7280",
        "deployed": "#8a56ac",
        "quantized": "#3f8f5b",
    }
    height = line * len(results["workloads"]) + 50
    parts = [
        f'<rect width="720" height="{height}" fill="white"/>',
        f'<text x="{left}" y="16">Times as fast as the fastest peer</text>',
    ]
    for power in range(5):
        x = left + power * per_doubling
        parts.append(
            f'<path d="M{x} 24V{height - 22}" stroke="#ccc"/>'
            f'<text x="{x}" y="{height - 6}" text-anchor="middle">{2**power}</text>'
        )
    for row, (name, workload) in enumerate(results["workloads"].items()):
        y, end = 28 + row * line, left + per_doubling * math.log2(max(score(workload), 0.5))
        parts.append(
            f'<rect x="{min(left, end):.0f}" y="{y}" width="{abs(end - left):.0f}" height="15" '
            f'fill="{colours[workload["suite"]]}"/>'
            f'<text x="{left - 8}" y="{y + 12}" text-anchor="end">{name}</text>'
            f'<text x="{max(left, end) + 6:.0f}" y="{y + 12}">{score(workload):.2f}</text>'
        )
    start = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 {height}" width="720" font-family="sans-serif">'
    return "\n".join([start, '<g font-size="13">', *parts, "</g>", "</svg>\n"])

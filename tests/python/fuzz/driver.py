"""Turns a seed into a graph, compares its results with the reference, and shrinks it if they disagree."""

import contextlib
import dataclasses
import functools

import numpy as np

import symfuse
from fuzz import bounded, forests, layers, masks, rules  # noqa: F401 (layers and masks register their rules)
from fuzz.graph import Case, Graph, Unsuitable
from helpers import open_session, parse


@np.errstate(all="ignore")
def generate(seed):
    g = Graph(seed)
    wanted = g.choose(2, 3, 3, 4, 5, 6, 8, 10)
    # Faults often need one kind of operator several times over, so each graph has favourites.
    favourites = g.random.sample(list(rules.RULES), 3)
    weights = [weight + (25 if rule in favourites else 0) for rule, weight in rules.RULES.items()]
    while sum(value.node is not None for value in g.values) < wanted:
        chosen = g.random.choices(list(rules.RULES), weights)[0] if g.values else rules.new_input
        with contextlib.suppress(Unsuitable):
            added = chosen(g)
            added = added if isinstance(added, list) else [added]
            # A value that is always empty would leave nothing to check.
            g.values += [
                value for value in added if value not in g.values and any(run.value.size for run in value.runs)
            ]
    if seed % 12 == 11:
        with contextlib.suppress(Unsuitable):
            g.values.append(forests.ensemble(g))
    runs = tuple(range(g.run_count))
    computed = [value for value in g.values if value.node]
    used = {each for value in computed for each in Case((value,), runs).values() if each is not value}
    return Case(tuple(value for value in computed if value not in used or g.chance(0.1)), runs)


@functools.cache
def instruction_sets():
    """Those that this machine runs, the best first."""
    model = parse("(float[n] x) => (float[n] y) { y = Neg(x) }")
    found = []
    for name in ("avx512", "avx2", "x86-64", "neon"):
        with contextlib.suppress(symfuse.Error):
            open_session(model, {"instruction_set": name})
            found.append(name)
    return found


def settings_for(seed):
    """Compiling is nearly all of the cost, so each graph gets one instruction set, and one in five is also unfused."""
    names = [instruction_sets()[0], *instruction_sets()]
    fused = {"instruction_set": names[seed % len(names)]}
    limits = [{"max_fusion_size": "3"}, {"autofuse_disable_pass": "reduce,slice"}, {"autofuse_enable_pgo": "true"}]
    if seed % 7 == 0:
        fused |= limits[seed // 7 % len(limits)]
    return [fused, {**fused, "enable_autofuse": "false"}] if seed % 5 == 0 else [fused]


@np.errstate(all="ignore")
def problem_with(worker, case, options, threads):
    results = worker.run(case.model(), case.feeds(), options, threads)
    if isinstance(results, str):
        return results
    for position, (run, outputs) in enumerate(zip(case.runs, results, strict=True)):
        for value, found in zip(case.outputs, outputs, strict=True):
            if problem := bounded.disagreement(found, value.runs[run]):
                return f"in run {position}, {value.name} {problem}"
    return None


@dataclasses.dataclass
class Failure:
    seed: int
    options: dict[str, str]
    threads: int
    case: Case
    problem: str

    def __str__(self):
        return f"seed {self.seed} with {self.options} on {self.threads} threads: {self.problem}\n{self.case}\n"


def shrink(worker, failure):
    for case in failure.case.smaller_cases():
        if problem := problem_with(worker, case, failure.options, failure.threads):
            return shrink(worker, dataclasses.replace(failure, case=case, problem=problem))
    return failure


def check_seed(worker, seed):
    """The shrunk failure, if there is one."""
    case, threads = generate(seed), 1 + seed % 3
    for options in settings_for(seed):
        if problem := problem_with(worker, case, options, threads):
            return shrink(worker, Failure(seed, options, threads, case, problem))
    return None

"""The before-and-after cases. `<folder>/<stage>.ir` holds those of one stage, each like this:

    case: what it shows
    targets: sm_90 x86-64           by default, each of `TARGETS` that has the stage
    first: accesses                 stages to run before it
    launch: shape.0.0=100           the arguments of the launch that the kernel is compiled for
    variant: general coarsened
    options: checks=False
    before:
    kernel ^kernel rank=1
      ...
    after:
    kernel ^kernel rank=1
      ...

`after` is the IR, or "unchanged", and then what the stage found out; or else its error. In it,
SIZE stands for the size of the target's subgroups.

To write each `after` afresh, run this file from tests/, and then read the diff:

    python -m compiler.passes.cases
"""

import re
from dataclasses import dataclass
from pathlib import Path

import lanewise as lw
from compiler.ir.parser import facts_of, input_key, parse
from lanewise.compiler import targets
from lanewise.compiler.building import Translation
from lanewise.compiler.failures import Sites
from lanewise.compiler.ir.printer import text_of
from lanewise.compiler.ir.verifier import verify
from lanewise.compiler.signature import Options, Signature, Variant
from lanewise.compiler.stages import Compilation

TARGETS = "sm_90", "gfx942", "spirv", "spirv-nofp64-noatomic64", "x86-64", "x86-64-v4", "aarch64"
FILES = sorted(Path(__file__).parent.rglob("*.ir"))


def stages_of(target):
    return {stage.name: stage for stage in targets.find(target).stages}


@dataclass
class Case:
    stage: str
    heading: str
    before: str
    after: str

    def setting(self, name):
        found = re.search(rf"^{name}: (.*)", self.heading, re.MULTILINE)
        return found[1].split() if found else []

    @property
    def targets(self):
        return self.setting("targets") or [t for t in TARGETS if self.stage in stages_of(t)]

    def run(self, target):
        """What `after` should say."""
        kernel, names = parse(self.before)
        verify(kernel, set(), "before the stage")
        words = {input_key(word)[1]: n for word, n in facts_of(self.setting("launch")).items()}
        variant = Variant(sum(Variant[name.upper()] for name in self.setting("variant")))
        job = Compilation(
            Translation(kernel, Sites("case", kernel.rank)),
            Signature((), kernel.rank, variant, words.get),
            Options("case", **facts_of(self.setting("options"))),
        )
        stages = stages_of(target)
        for name in self.setting("first"):
            stages[name].run(job)
        text, known = text_of(kernel, names), set(findings(job))
        try:
            stages[self.stage].run(job)
        except lw.CompileError as error:
            return f"error: {str(error).splitlines()[0]}\n"
        verify(kernel, set(stages[self.stage].lowers), "after the stage")
        found = "".join(f"{line}\n" for line in findings(job) if line not in known)
        after = "unchanged\n" if text_of(kernel, names) == text else text_of(kernel, names)
        return after.replace(f"lane.{targets.find(target).subgroup_size}", "lane.SIZE") + found


def findings(job):
    for name in ("reads", "writes", "atomics"):
        if leaves := getattr(job, name):
            yield f"{name}: {' '.join(map(str, sorted(leaves)))}"
    for assumption in job.assumptions.made if job.assumptions else ():
        terms = (
            " * ".join([str(n), *(f"{w.source.name.lower()}.{w.leaf}.{w.axis}" for w in words)])
            for n, words in assumption
        )
        total = " + ".join(terms).replace("+ -", "- ")
        yield f"assumes: {re.sub(r'(?<![.0-9])1 [*] ', '', total)} >= 0"
    for location, message in job.warnings:
        yield f"warns at line {location.line}: {message.partition(',')[0]}"
    if job.may_coarsen:
        yield "may be coarsened"


def cases_in(path):
    texts = re.split(r"^(?=case: )", path.read_text(), flags=re.MULTILINE)[1:]
    parts = (re.split(r"^(?:before|after):\n", text, flags=re.MULTILINE) for text in texts)
    return [Case(path.stem, head, before, after.strip() + "\n") for head, before, after in parts]


if __name__ == "__main__":
    for path in FILES:
        texts = [
            f"{case.heading}before:\n{case.before}after:\n{case.run(case.targets[0])}"
            for case in cases_in(path)
        ]
        path.write_text("\n".join(texts))

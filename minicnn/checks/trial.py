"""The course of a gradient check, and the words of its report."""

import numpy as np

from . import appeal
from .compare import Finding, judge
from .diagnose import Diagnosis
from .report import Report
from .site import Directions, Site
from .subject import Subject, Unfit
from .trust import complex_step_holds

MAX_FULL = 2000  # inputs, and outputs, of a full Jacobian
METHODS = {"complex": "the complex step", "richardson": "differences", "central": "differences"}
DOUBTS = {
    "faint": "its slope is lost in the rounding of its value",
    "swallowed": "small steps are lost in rounding inside it, as in a wholly masked row",
    "unsettled": "its numerical derivative did not converge",
}


class Trial:
    """One run of `gradcheck`: each part alone, and then the whole."""

    def __init__(self, whole: Subject, method: str, full: bool) -> None:
        self.whole, self.full = whole, full
        self.method = "richardson" if method == "complex" and not whole.takes_complex else method
        self.fell_back = False  # whether a part needed differences instead of the complex step
        self.error = 0.0

    def report(self) -> Report:
        whole, y = self.whole, self.whole.value(self.whole.point)
        if not y.size or not any(x.size for x in whole.point):
            raise Unfit("nothing to compare: f has no float input or no float output")
        if np.iscomplexobj(y):
            raise Unfit("f's output is complex: return its real and imaginary parts instead")
        whole.require_repeatable()
        if self.full and max(y.size, sum(x.size for x in whole.point)) > MAX_FULL:
            raise ValueError(f"a full Jacobian is for at most {MAX_FULL} inputs and outputs")

        parts = whole.parts(whole.point)
        for number, part in enumerate(parts):
            place = f"at {part.source} (call {number + 1} of {len(parts)})"
            if (failure := self.judge_part(part, number, place)) is not None:
                return failure
        if (failure := _crash(whole, "f")) is not None:
            return failure
        if not np.isfinite(y).all():
            raise Unfit("f's output is not finite; `detect_nonfinite` shows why")
        if not whole.point:
            raise Unfit(whole.doubts[0] if whole.doubts else "nothing to compare")
        return self.judge_whole(len(parts))

    def judge_part(self, part: Subject, number: int, place: str) -> Report | None:
        what = f"the {part.part_kind} {part.op_name!r}"
        if (failure := _crash(part, what, place)) is not None:
            return failure
        for finding in self.findings(part, what, self.method):
            if finding.outcome == "fail":
                finding = appeal.along_reachable_directions(self.whole, number, finding)
            if finding.outcome == "fail":
                return _failure(f"the backward pass of {what} is wrong", finding, place)
            self.record(finding, what)
        return None

    def judge_whole(self, calls: int) -> Report:
        whole, kind = self.whole, self.whole.part_kind
        for finding in self.findings(whole, "f", "richardson" if self.fell_back else self.method):
            if finding.outcome == "fail" and whole.is_one_op:
                return _failure("the backward function is wrong", finding)
            if finding.outcome == "fail":
                summary = f"no {kind} is wrong alone, but the gradient of the whole is"
                summary = summary if calls else "the gradient is wrong"
                question = f"did a value leave the graph, by {whole.ways_out}?"
                return _failure(summary, finding, question)
            if finding.outcome == "kink" and appeal.has_masked_row(whole):  # stairs, not a kink
                finding = Finding("swallowed")
            if finding.outcome == "kink":
                whole.doubts.insert(0, "the point is on a kink or a tie, where f has no derivative")
                whole.notes.append("just beside this point the gradient is right")
            if finding.outcome != "faint" or not calls:
                self.record(finding, "f")
        if not calls and not any(map(np.any, Site(whole, whole.point, self.method).claimed)):
            whole.doubts.append("nothing to compare: the output moves with no input or parameter")

        notes = tuple(dict.fromkeys(whole.notes))
        if whole.doubts:
            return Report("inconclusive", whole.doubts[0], notes + whole.advice, error=self.error)
        count = f"{calls} {kind} call{'s' * (calls > 1)}"
        what = f"{count} and the whole agree" if calls else "the gradient agrees"
        used = METHODS["richardson" if self.fell_back else self.method]
        return Report("pass", f"{what} with {used} to {self.error:.0e}", notes, error=self.error)

    def findings(self, subject: Subject, what: str, method: str) -> list[Finding]:
        """One for each method in use. An op may be safe for complex numbers in some inputs only."""
        site = Site(subject, subject.point, method)
        variables = [i for i, x in enumerate(subject.point) if x.size]
        by_method: dict[str, list[int]] = {}
        for group in [[i] for i in variables] if subject.is_one_op else [variables]:
            holds = method != "complex" or complex_step_holds(site, group)
            by_method.setdefault(method if holds else "richardson", []).extend(group)
            self.fell_back |= not holds
            if holds is False:
                note = f"{what} is not safe for complex numbers, so it was checked by differences"
                self.whole.notes.append(note)
        return [self.heard(subject, what, used, group) for used, group in by_method.items()]

    def heard(self, subject: Subject, what: str, method: str, group: list[int]) -> Finding:
        """The finding on these variables, after the appeals against a failure."""
        point, notes = subject.point, self.whole.notes
        full = self.full and max(subject.value(point).size, *map(len, point)) <= MAX_FULL
        reach: Directions = {}
        while (finding := judge(Site(subject, point, method, full, reach), group)).where:
            if not subject.slack and appeal.is_narrow_rounding(finding):
                subject.slack = subject.rounding / 5
                note = f"{what} is right only to {subject.rounding:.0e}, as its narrow floats allow"
            elif symmetric := appeal.symmetric_reach(*finding.where):
                reach |= symmetric
                note = f"{what} reads one triangle of a matrix, so that was kept symmetric"
            else:
                return Finding("swallowed") if appeal.steps_were_lost(*finding.where) else finding
            notes.append(note)
        return finding

    def record(self, finding: Finding, what: str) -> None:
        self.error = max(self.error, finding.error)
        if why := DOUBTS.get(finding.outcome):
            if finding.tolerance:
                why += f" (uncertain to {finding.tolerance:.0e})"
            elif finding.outcome == "unsettled":
                why = "its values or slopes are not finite"
            self.whole.doubts.append(f"{what} could not be judged: {why}")


def _crash(subject: Subject, what: str, *place: str) -> Report | None:
    try:
        subject.try_backward()
    except Unfit:
        raise
    except Exception as problem:
        summary = f"the backward pass of {what} does not run"
        return Report("fail", summary, (*place, str(problem)), subject.op_name or None)
    return None


def _failure(summary: str, finding: Finding, *first: str) -> Report:
    assert finding.where is not None
    site, i, _ = finding.where
    subject, diagnosis = site.subject, Diagnosis(*finding.where)
    details = (
        *first,
        f"for {subject.names[i]}, of shape {subject.shapes[i]}",
        f"relative error {diagnosis.error:.1e} by {METHODS[site.method]}, "
        f"where {finding.tolerance:.0e} could be explained",
        *diagnosis.lines(),
        *finding.notes,
        *subject.advice,
    )
    return Report("fail", summary, details, subject.op_name or None, diagnosis.error)

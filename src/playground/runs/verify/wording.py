"""The sentences that sum a verification up."""

from collections import Counter

from playground.runs.verify.record import StageResult, Verdict, Verification, Verified

SIGNS = {"passed": "✓", "differs": "✗", "unchecked": "?"}


def state_of(stage: StageResult) -> str:
    return "differs" if stage.findings else "unchecked" if stage.unchecked else "passed"


def format_stage(stage: StageResult) -> str:
    return " ".join(each.message for each in stage.findings) or stage.unchecked or stage.summary


def format_finding(model: Verified) -> str:
    """Return the root cause and its cure, or else why there is none."""
    if findings := model.findings:
        return findings[0].message
    if model.error:
        return model.error
    if model.verdict is Verdict.UNKNOWN:
        unchecked = [each for each in model.stages if each.unchecked]
        first = next((each for each in unchecked if each.stage.is_essential), unchecked[0])
        return f"Nothing was found, but the {first.stage} could not be checked. {first.unchecked}"
    if not (figures := model.divergence):
        return "Nothing differs."
    if figures.kl < 1e-4:
        return "Nothing differs, and the two predict alike."
    bound = "at least " * figures.is_lower_bound
    return (
        f"Nothing differs but rounding. Its mean KL is {bound}{figures.kl:.2g}, and its likeliest "
        f"token is the reference's at {figures.same_top:.0%} of {figures.tokens:,} places."
    )


def overall_verdict(verification: Verification) -> Verdict:
    verdicts = {each.verdict for each in verification.models}
    return next(
        each for each in (Verdict.DIFFERS, Verdict.UNKNOWN, Verdict.SAME) if each in verdicts
    )


def format_headline(verification: Verification) -> str:
    if len(verification.models) > 1:
        counts = Counter(each.verdict for each in verification.models)
        return ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
    (model,) = verification.models
    return f"differs: {model.findings[0].stage}" if model.findings else model.verdict.value

"""What to tell a user who has written a formula as R or patsy would take it."""

import re

_SPLINE = "For a curve, write spline(age), which is a natural cubic spline with four knots."
_CLUSTERS = "Name the clusters in the study instead (cluster_column, --cluster-column)."
_LEVELS = "The study's `levels` chooses a factor's reference."
_ADVICE = {
    "Surv": "Write the times and the event before the ~, as in cox(years, died=1 ~ age), or "
    "cox(entry, exit, died=1 ~ age).",
    "I": "Write age^2 or age / 10 as a term, and any other arithmetic inside value(), as in "
    "value(weight / height^2). A comparison needs a column of its own.",
    "C": f"Write factor(stage). {_LEVELS}",
    "as.factor": "Write factor(stage).",
    "as.numeric": "A column of numbers is a number already.",
    "relevel": _LEVELS,
    "scale": "Write the centre and the unit yourself, as in value((age - 50) / 10).",
    "poly": f"Write age + age^2. {_SPLINE}",
    "log1p": "Write log(dose + 1).",
    "np.log": "Write log(dose).",
    "cbind": "Give each case a row of its own, or name a count column.",
    "coxph": "Write cox(years, died=1 ~ age).",
    "survfit": "Write risk(years, died=1, 5), for the risk by some time.",
    "lm": "Write linear(sbp ~ age).",
    "glm": "Write logistic(ill=1 ~ age), or poisson(visits ~ age).",
    **dict.fromkeys(["ns", "bs", "rcs", "cr", "s", "pspline"], _SPLINE),
    **dict.fromkeys(["cluster", "frailty"], _CLUSTERS),
}
_OUTERMOST = re.compile(r"\s*(Surv|coxph|survfit|lm|glm)\(")
_CALLED = re.compile(r"([\w.]+)\($")


def outer_fault(text: str) -> str | None:
    """If the whole question is a call of R's."""
    found = _OUTERMOST.match(text)
    return _not_supported(found[1]) if found and "~" in text else None


def fault_at(text: str, place: int) -> str | None:
    """If the sign at which a regression, a risk or a mean could not be read is one of R's forms."""
    is_in_terms = "~" in text[:place] and "|" not in text[text.rfind("~", 0, place) : place]
    called = _CALLED.search(text[: place + 1])
    if called and (is_in_terms or called[1] in _ADVICE):
        return _not_supported(called[1])
    if is_in_terms and text[place] == "-":
        return (
            "Taking a term or the intercept away with - is not supported. For a difference of "
            "numbers or a negative power, write value(after - before) or value(dose^-1)."
        )
    if is_in_terms and text[place] == "(":
        return (
            "Brackets around terms are not supported. Write a*c + b*c for (a + b)*c, and "
            f"value(a + b) for a sum of numbers. There are no random effects. {_CLUSTERS}"
        )
    if is_in_terms and text[place] in "<>=!":
        return "A comparison is not supported as a term. Put its result in a column of the table."
    if is_in_terms and text[place] == ",":
        return (
            "A regression takes no options. Ties follow Efron, weights and clusters belong to the "
            "study, and a subset is written after |, as in linear(sbp ~ age | sex=F)."
        )
    return None


def _not_supported(function: str) -> str:
    others = "A term may use log, log2, log10, sqrt, exp, value, spline, factor, strata and offset."
    return f"{function}() is not supported. {_ADVICE.get(function, others)}"

"""The outputs of an export: which ones it has, and their formulas, for SQL and ONNX alike."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.export.translator import Translator
from pmdepth.messages import listed
from pmdepth.model.expressions import Input
from pmdepth.model.families import POLE_TIE
from pmdepth.model.joint import joined
from pmdepth.model.outcomes import read_costs
from pmdepth.model.representative import SPREAD_TIE
from pmdepth.model.scoring import Scoring
from pmdepth.model.slopes import slopes_of_draws

_OF_THE_MEDIAN = ("linear_predictor", "prediction")
_OF_THE_DRAWS = ("probability", "expected", "decision", "unfamiliar")


class ExportedOutputs:
    """The outputs that the user asked for, with the model and the draws that they are made from."""

    def __init__(
        self, estimator: str, scoring: Scoring, outputs: Sequence[str] | None, costs: Any
    ) -> None:
        self.estimator, self.model, self.draws = estimator, scoring.scorer, None
        family = self.model.family
        # A fit chooses its draws on first use, which is slow, so they are read only if needed.
        needs_draws = outputs is None or not set(_names(outputs)).isdisjoint(_OF_THE_DRAWS)
        if needs_draws and scoring.draws is not None and self.model.temperature is None:
            self.draws = scoring.draws.with_parameters(family.auxiliary)
            self.model = joined(scoring.predictive.model, self.draws.parameters)
        if outputs is None:
            means = [x for x in ("probability", "expected") if not self._why_not(x)]
            outputs = [*_OF_THE_MEDIAN, *means, *["decision"] * (costs is not None)]
        self.names = _names(outputs)
        self.costs = None if costs is None else read_costs(costs, family, self.model.classes)
        for name in self.names:
            if reason := self._why_not(name):
                raise ValueError(f"This model has no output {name!r}: {reason}.")
        if ("decision" in self.names) != (costs is not None):
            raise ValueError(
                'The output "decision" and costs= go together. Pass both, as in outputs='
                '["decision"], costs={"false_negative": 4, "false_positive": 1}, or neither.'
            )

    def translate(self, translator: Translator) -> dict[str, Any]:
        """Return each output's formula by name. ``linear_predictor`` has a list of them."""
        model, f = self.model, translator.apply
        slopes = (
            model.slopes_with_averages
            if model.is_linear
            else np.empty((len(translator.terms.offsets), 0))
        )
        predictors = translator.predictors(slopes)[: model.n_outputs]
        values: dict[str, dict[str, Any]] = {"linear_predictor": {"linear_predictor": predictors}}
        if "prediction" in self.names:
            values["prediction"] = {"prediction": self._prediction(translator, predictors)}
        if {"probability", "expected", "decision"} & set(self.names):
            means = self._means(translator, predictors)
            values["expected"], values["probability"] = {"expected": means[0]}, self._named(means)
        if self.costs is not None:
            risks = [
                f("add", *(f("multiply", *pair) for pair in zip(column, means, strict=True)))
                for column in self.costs.T.tolist()
            ]
            least = f("minimum", *risks)
            values["decision"] = {"decision": translator.label([(x, least) for x in risks])}
        if "unfamiliar" in self.names:
            values["unfamiliar"] = {"unfamiliar": self._unfamiliar(translator, predictors)}
        return {name: value for each in self.names for name, value in values[each].items()}

    def _why_not(self, name: str) -> str | None:
        """Say why the model cannot give an output; None if it can."""
        model, draws, family = self.model, self.draws, self.model.family
        if name in ("probability", "decision") and model.classes is None:
            return f'a {family.name} model has no classes. Ask for "prediction" or "expected"'
        if name == "expected" and model.classes is not None:
            return 'it predicts classes. Ask for "probability"'
        if name in _OF_THE_MEDIAN or (name == "probability" and not draws and model.temperature):
            return None
        if draws is None:
            return (
                "that needs draws of the posterior, and it has none. Export a result of "
                "pmd.median, or a file that was saved with its draws"
            )
        if name != "unfamiliar" and (reason := family.why_unknown(draws.known, draws.bounds)):
            return (
                f'its expected response is not known, because {reason}. Ask for "prediction", '
                f"which rests on {family.location}"
            )
        if name == "expected" and not draws.has_mean:
            return f'{family.why_no_mean}. Ask for "prediction", which is its location'
        return None

    def _named(self, probabilities: list[Any]) -> dict[str, Any]:
        """Name the probability outputs: one for each class, or of two classes only the second."""
        if self.model.classes is None or len(probabilities) == 2:
            return {"probability": probabilities[-1]}
        names = [f"probability_{label}" for label in class_texts(self.model.classes)]
        return dict(zip(names, probabilities, strict=True))

    def _prediction(self, translator: Translator, predictors: list[Any]) -> Any:
        family, f = self.model.family, translator.apply
        if self.model.classes is None:
            return translator.inverse_link(predictors[0])
        if family.unordered:
            largest = f("maximum", *predictors)
            return translator.label([(largest, x) for x in predictors])
        cut = family.cut(self.model.threshold)
        if len(predictors) == 1:
            return translator.label([(predictors[0], cut), (cut, predictors[0])])
        n_passed = f("add", *(f("greater", x, cut) for x in predictors))
        return translator.label([(n_passed, float(at)) for at in range(len(predictors) + 1)])

    def _means(self, translator: Translator, predictors: list[Any]) -> list[Any]:
        """Return the probability of each class, or a list that holds the expected response."""
        model, draws, f = self.model, self.draws and self.draws.averaged, translator.apply
        if draws is None:
            even = model.family.cut(0.5)
            shrunk = (f("divide", f("add", x, -even), model.temperature) for x in predictors)
            means = _inverse_link(translator, [f("add", x, even) for x in shrunk])
        else:
            if model.is_linear:
                slopes = slopes_of_draws(draws, model.linear.columns.layout, translator.terms)
                each = translator.draw_predictors(slopes, draws.weights, True)
            else:
                each = translator.draw_formulas(draws)
            others = zip(model.predictor.parameters.items(), each[model.n_outputs :], strict=True)
            auxiliary = {name: translator.inverse_link(x, own) for (name, own), x in others}
            signs = [f("sign", each[0])] if model.family.link_function.decreasing else []
            each = _inverse_link(translator, each[: model.n_outputs])
            each = [model.family.response_mean(x, draws.auxiliary | auxiliary, f) for x in each]
            means = translator.averages(each + signs)
            if signs:  # Draws on both sides of the link's pole have no mean.
                across = f("less", f("abs", means[1]), 1 - POLE_TIE)
                means = [f("where", across, np.nan, means[0])]
        if model.classes is None or model.family.unordered:
            return means
        # Each mean is the probability of lying above one cutpoint, and a class lies between two.
        return [*(f("subtract", *pair) for pair in pairwise([1.0, *means])), means[-1]]

    def _unfamiliar(self, translator: Translator, predictors: list[Any]) -> Any:
        """Return 1 on the rows that `Predictive.unfamiliar` marks, and 0 on the others."""
        draws, f = self.draws, translator.apply
        assert draws is not None and draws.profile is not None
        variances = self._variances(translator, predictors)
        largest = f("maximum", *variances) if len(variances) > 1 else variances[0]
        if translator.has_exposure:  # Nothing is uncertain on a row without exposure.
            largest = f("where", f("greater", predictors[0], -np.inf), largest, 0.0)
        flags = [f("greater", largest, (draws.profile.largest_spread * (1 + SPREAD_TIE)) ** 2)]
        for name, (low, high) in draws.ranges.items():
            if name in translator.terms.numbers:
                value = translator.value(Input(name))
                flags += [f("less", value, float(low)), f("greater", value, float(high))]
        return f("greater", f("add", *flags), 0.0) if len(flags) > 1 else flags[0]

    def _variances(self, translator: Translator, predictors: list[Any]) -> list[Any]:
        """Return each output's variance over the draws. A softmax ignores a shift of them all."""
        model, draws, f = self.model, self.draws, translator.apply
        assert draws is not None
        if model.is_linear:
            slopes = slopes_of_draws(draws, model.linear.columns.layout, translator.terms)
            if model.family.unordered:
                slopes = slopes - slopes.mean(axis=1, keepdims=True)
            centred = slopes - np.tensordot(draws.weights, slopes, 1)
            each = translator.draw_predictors(centred, draws.weights, False)[: model.n_outputs]
            return translator.averages([f("multiply", x, x) for x in each])
        # Deviations from the model's own value lose no digits when they are squared.
        each = translator.draw_formulas(draws)[: model.n_outputs]
        each = [f("subtract", *pair) for pair in zip(each, predictors, strict=True)]
        if model.family.unordered:
            shared = f("divide", f("add", *each), float(len(each)))
            each = [f("subtract", x, shared) for x in each]
        moments = translator.averages([*each, *(f("multiply", x, x) for x in each)])
        pairs = zip(moments[: len(each)], moments[len(each) :], strict=True)
        variances = (f("subtract", square, f("multiply", mean, mean)) for mean, square in pairs)
        # A row on which some draw has no value is as unfamiliar as can be.
        largest = f("where", translator.primitive("is_missing", predictors[:1]), np.nan, 1e90)
        return [f("where", translator.primitive("is_missing", [x]), largest, x) for x in variances]


def class_texts(classes: Array) -> list[str]:
    """Return the classes as text, or refuse if two would be the same."""
    texts = list(map(str, classes))
    if len(set(texts)) < len(texts):
        raise ValueError(
            f"The classes {listed(classes)} are of several types and the same as text, so an "
            "export cannot tell them apart. Name them with classes=."
        )
    return texts


def class_labels(classes: Array, exact_integers: bool) -> list[Any]:
    """Return the classes as floats if that changes none, and otherwise as text.

    With ``exact_integers``, classes that are all integers or all booleans keep their type.
    """
    labels = list(classes) if classes.dtype.kind in "Mm" else classes.tolist()
    if exact_integers and set(map(type, labels)) in ({bool}, {int}):
        return labels
    if all(isinstance(x, int | float) and abs(x) < 1e308 and float(x) == x for x in labels):
        return [float(x) for x in labels]
    return class_texts(classes)


def _inverse_link(translator: Translator, predictors: list[Any]) -> list[Any]:
    if not translator.model.family.unordered:
        return [translator.inverse_link(x) for x in predictors]
    f = translator.apply
    largest = f("maximum", *predictors)
    odds = [f("exp", f("subtract", x, largest)) for x in predictors]
    total = f("add", *odds)
    return [f("divide", x, total) for x in odds]


def _names(outputs: Sequence[str] | str) -> tuple[str, ...]:
    known = _OF_THE_MEDIAN + _OF_THE_DRAWS
    names = list(outputs) if np.iterable(outputs) and not isinstance(outputs, str) else [outputs]
    if not names or not all(isinstance(x, str) and x in known for x in names):
        raise ValueError(f"outputs must list some of {listed(known)}; got {outputs!r}.")
    return tuple(dict.fromkeys(map(str, names)))

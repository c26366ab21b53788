"""The outputs of an export: which ones it has, and their formulas, for SQL and ONNX alike."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.export.translator import Translator
from pmdepth.messages import listed
from pmdepth.model.outcomes import read_costs
from pmdepth.model.representative import SPREAD_TIE, RepresentativeDraws
from pmdepth.model.scorer import Scorer

_OF_THE_MEDIAN = ("linear_predictor", "prediction")
_OF_THE_DRAWS = ("probability", "expected", "decision", "unfamiliar")


def needs_draws(outputs: Sequence[str] | str | None) -> bool:
    """Whether an export with this argument ``outputs`` uses the draws of a model that has some."""
    return outputs is None or any(name in _OF_THE_DRAWS for name in _names(outputs))


@dataclass(frozen=True, eq=False)
class ExportedOutputs:
    """The outputs that were asked for, and all that they are made from.

    Attributes
    ----------
    model
    names
    draws
        Those over which ``probability``, ``expected`` and ``decision`` average.
    spread_draws
        Those over which ``unfamiliar`` takes the spread of the linear predictor.
    costs : (true class, decided class)
    """

    model: Scorer
    names: tuple[str, ...]
    draws: RepresentativeDraws | None
    spread_draws: RepresentativeDraws | None
    costs: Array | None

    @classmethod
    def of(
        cls,
        model: Scorer,
        outputs: Sequence[str] | str | None,
        costs: Any,
        draws: RepresentativeDraws | None,
        spread_draws: RepresentativeDraws | None,
    ) -> ExportedOutputs:
        """Check the user's arguments."""
        if outputs is None:
            means = [x for x in ("probability", "expected") if not _why_not(x, model, draws)]
            outputs = [*_OF_THE_MEDIAN, *means, *["decision"] * (costs is not None)]
        names = _names(outputs)
        matrix = None if costs is None else read_costs(costs, model.family, model.classes)
        for name in names:
            if reason := _why_not(name, model, draws):
                raise ValueError(f"This model has no output {name!r}: {reason}.")
        if ("decision" in names) != (costs is not None):
            raise ValueError(
                'The output "decision" and costs= go together. Pass both, as in outputs='
                '["decision"], costs={"false_negative": 4, "false_positive": 1}, or neither.'
            )
        return cls(model, names, draws, spread_draws, matrix)

    def translate(self, translator: Translator) -> dict[str, Any]:
        """Return each output's value by its name. That of ``linear_predictor`` is a list."""
        model, f = self.model, translator.apply
        slopes = translator.terms.with_averages(model.slopes)
        predictors = translator.predictors(slopes)[: self._n_main]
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
            values["unfamiliar"] = {"unfamiliar": self._unfamiliar(translator, predictors[0])}
        return {name: value for each in self.names for name, value in values[each].items()}

    @property
    def _n_main(self) -> int:
        """The number of linear predictors, without those of other parameters."""
        return len(self.model.slopes) - len(self.model.parameters)

    def _named(self, probabilities: list[Any]) -> dict[str, Any]:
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
        """Return the probability of each class, or in a list of one the expected response."""
        model, draws, f = self.model, self.draws, translator.apply
        if draws is None:
            even = model.family.cut(0.5)
            shrunk = (f("divide", f("add", x, -even), model.temperature) for x in predictors)
            means = _inverse_link(translator, [f("add", x, even) for x in shrunk])
        else:
            slopes = draws.slopes(model.columns.layout, translator.terms)
            each = translator.draw_predictors(slopes, draws.weights, True)
            others = zip(model.parameters.items(), each[self._n_main :], strict=True)
            auxiliary = {name: translator.inverse_link(x, own) for (name, own), x in others}
            each = _inverse_link(translator, each[: self._n_main])
            means = translator.averages(
                [model.family.response_mean(x, draws.auxiliary | auxiliary, f) for x in each]
            )
        if model.classes is None or model.family.unordered:
            return means
        # So far each is the probability of a class above one cutpoint.
        return [*(f("subtract", *pair) for pair in pairwise([1.0, *means])), means[-1]]

    def _unfamiliar(self, translator: Translator, predictor: Any) -> Any:
        draws, f = self.spread_draws, translator.apply
        assert draws is not None and draws.profile is not None
        slopes = draws.slopes(self.model.columns.layout, translator.terms)
        if self.model.family.unordered:  # A softmax ignores what all classes have in common.
            slopes = slopes - slopes.mean(axis=1, keepdims=True)
        centred = slopes - np.tensordot(draws.weights, slopes, 1)
        deviations = translator.draw_predictors(centred, draws.weights, False)
        variances = translator.averages([f("multiply", x, x) for x in deviations[: self._n_main]])
        largest = f("maximum", *variances) if len(variances) > 1 else variances[0]
        if translator.has_exposure:  # Nothing is uncertain on a row without exposure.
            largest = f("where", f("greater", predictor, -np.inf), largest, 0.0)
        return f("greater", largest, (draws.profile.largest_spread * (1 + SPREAD_TIE)) ** 2)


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
    """Return the classes as numbers of one type if that changes none, and otherwise as text."""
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


def _why_not(name: str, model: Scorer, draws: RepresentativeDraws | None) -> str | None:
    """Say why the model lacks an output, if it does."""
    family = model.family
    if name in ("probability", "decision") and model.classes is None:
        return f'a {family.name} model has no classes. Ask for "prediction" or "expected"'
    if name == "expected" and model.classes is not None:
        return 'it predicts classes. Ask for "probability"'
    if name in _OF_THE_MEDIAN or (name == "probability" and not draws and model.temperature):
        return None
    if draws is None:
        return (
            "that needs draws of the posterior, and it has none. Export a result of pmd.median, "
            "or a file that was saved with its draws"
        )
    if name != "unfamiliar" and (reason := family.why_unknown(draws.known, draws.bounds)):
        return (
            f'its expected response is not known, because {reason}. Ask for "prediction", which '
            f"rests on {family.location}"
        )
    return None

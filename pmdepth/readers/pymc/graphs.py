"""Tools for a model's PyTensor graphs: copying, evaluating, and naming their operations."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.data import MinibatchOp
from pymc.logprob.utils import CheckParameterValue
from pymc.model.transform.basic import remove_minibatched_nodes
from pytensor.compile import Mode, SharedVariable
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import ViewOp, view_op
from pytensor.graph import Apply, Constant, graph_inputs, rewrite_graph, vectorize_graph
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorConstant
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise

from pmdepth.core.arrays import Array

#: A PyTensor variable. Its static types differ too much between releases to be of use.
Node: TypeAlias = Any
Evaluate: TypeAlias = Callable[[Mapping[str, Any]], list[Array]]

#: Compiling would take seconds, and these graphs run only a few times.
INTERPRETED = Mode(linker="py", optimizer=None)

#: What PyTensor raises for inputs whose shapes do not fit a graph.
SHAPE_ERRORS = (ValueError, IndexError, TypeError, AssertionError)


class GraphCopier:
    """Copies graphs out of a model, with a named input for each free variable and each `pm.Data`.

    A copy draws no random numbers and holds no shared data, so `pm.set_data` cannot change it. The
    Deterministics named in ``given`` become inputs too. Variables of `pymc.dims` become tensors,
    composite operations are replaced by their parts, and a parameter out of range gives a log
    density of minus infinity.
    """

    def __init__(self, model: pm.Model, given: Collection[str] = ()) -> None:
        self._model = model
        sources = [*model.free_RVs, *model.value_vars, *data_inputs(model)]
        sources += [model[name] for name in given]
        self.inputs: dict[str, Node] = {}
        self._replaced: dict[Node, Node] = {}
        for source in sources:
            self._add_input(source, source.name)
        for dim, length in model.dim_lengths.items():
            if isinstance(length, SharedVariable):
                self._add_input(length, length_name(dim))

    def copy(self, outputs: Sequence[Node]) -> list[Node]:
        """Return the outputs as tensors that depend on `inputs` alone."""
        replaced = dict(self._replaced)
        for observed in self._model.observed_RVs:
            replaced[observed] = self._rebuild([self._model.rvs_to_values[observed]], replaced)[0]
        tensors = [_as_tensor(output) for output in self._rebuild(outputs, replaced)]
        if any(hasattr(node.type, "dims") for node in computed_nodes(tensors)):
            lowered = rewrite_graph(tensors, include=("lower_xtensor",))
            tensors = self._rebuild(lowered, {x: self.inputs[x.name] for x in free_inputs(lowered)})
        return tensors

    def _add_input(self, source: Node, name: str) -> None:
        if name not in self.inputs:
            labelled = hasattr(source.type, "dims")
            kind = pt.TensorType(source.dtype, source.type.shape) if labelled else source.type
            if isinstance(source, Constant):  # Frozen data, whose type fixes the number of rows.
                kind = pt.TensorType(kind.dtype, [1 if n == 1 else None for n in kind.shape])
            self.inputs[name] = kind(name=name)
        self._replaced[source] = _like(self.inputs[name], source)

    def _rebuild(self, outputs: Sequence[Node], replaced: dict[Node, Node]) -> list[Node]:
        deterministics = {x.name for x in self._model.deterministics}
        for shared in graph_inputs(outputs, blockers=list(replaced)):
            if isinstance(shared, SharedVariable) and shared not in replaced:
                replaced[shared] = shared.type.make_constant(shared.get_value())
        for node in toposort(outputs, blockers=list(replaced)):
            inputs = [replaced.get(each, each) for each in node.inputs]
            if isinstance(node.op, ViewOp):
                results = inputs
            elif isinstance(node.op, CheckParameterValue) and node.op.can_be_replaced_by_ninf:
                results = [pt.switch(pt.all(inputs[1:]), inputs[0], -np.inf)]
            elif type(node.op).__name__ == "TensorFromXTensor":
                results = [_as_tensor(inputs[0])]
            elif isinstance(node.op, OpFromGraph):
                inner = dict(zip(node.op.inner_inputs, inputs, strict=True))
                results = self._rebuild(node.op.inner_outputs, inner)
            else:
                results = rebuilt(node, inputs)
            for old, new in zip(node.outputs, results, strict=False):
                if old.name in deterministics:
                    named = view_op(_as_tensor(new))
                    named.name = old.name
                    new = _like(named, old)
                replaced.setdefault(old, new)
        return [replaced.get(output, output) for output in outputs]


def data_inputs(model: pm.Model) -> list[Node]:
    """Return each `pm.Data`, frozen or not, but no expression that `pm.do` has put in its place."""
    return [x for x in model.data_vars if x.owner is None]


def whole_model(model: pm.Model) -> pm.Model:
    """Return the outermost of nested models, with all the rows in place of any minibatch."""
    model = model.root
    steps = toposort(model.basic_RVs + model.potentials)
    batched = any(isinstance(step.op, MinibatchOp) for step in steps)
    return remove_minibatched_nodes(model) if batched else model


def length_name(dim: str) -> str:
    """Return the name of the graph input that holds a dimension's length."""
    return f"len({dim})"


def rebuilt(step: Any, inputs: Sequence[Node]) -> list[Node]:
    """Return the outputs of one step of a graph, applied to other inputs."""
    if any(new.type != old.type for new, old in zip(inputs, step.inputs, strict=True)):
        return step.op.make_node(*inputs).outputs
    return Apply(step.op, inputs, [output.type() for output in step.outputs]).outputs


def substituted(output: Node, replacements: Mapping[Node, Node]) -> Node:
    """Return a graph with some nodes replaced by others, whose static shapes may differ."""
    done = dict(replacements)
    for step in toposort([output], blockers=list(replacements)):
        if any(x in done for x in step.inputs):
            results = rebuilt(step, [done.get(x, x) for x in step.inputs])
            done = dict(zip(step.outputs, results, strict=True)) | done
    return done.get(output, output)


def rewritten(outputs: Sequence[Node], rule: Callable[..., Node | None]) -> list[Node]:
    """Rebuild graphs, replacing each node for which ``rule(node, *new_inputs)`` gives another."""
    done: dict[Node, Node] = {}
    for step in toposort(outputs):
        inputs = [done.get(x, x) for x in step.inputs]
        if inputs and (result := rule(step.outputs[0], *inputs)) is not None:
            done[step.outputs[0]] = result
        elif any(x in done for x in step.inputs):
            done.update(zip(step.outputs, rebuilt(step, inputs), strict=True))
    return [done.get(x, x) for x in outputs]


def computed_nodes(outputs: Sequence[Node]) -> list[Node]:
    """Return the results of a graph's operations, each after those that it is computed from."""
    return [node for step in toposort(outputs) for node in step.outputs]


def dependents(
    outputs: Sequence[Node], sources: Iterable[Node], by_shape: bool = False
) -> set[Node]:
    """Return the sources, and the nodes of some graphs that depend on their values.

    With ``by_shape``, a node that depends only on their shapes is returned too.
    """
    found = set(sources)
    for node in computed_nodes(outputs):
        if not found.isdisjoint(node.owner.inputs if by_shape else valued_inputs(node)):
            found.add(node)
    return found


def input_names(outputs: Iterable[Node]) -> list[str]:
    return [node.name for node in free_inputs(outputs)]


def evaluator(outputs: Sequence[Node], mode: Mode | None = INTERPRETED) -> Evaluate:
    """Return a function from the inputs' values, by name, to the outputs' values.

    By default the graphs are interpreted. With ``mode=None`` PyTensor compiles them.
    """
    outputs = outputs if mode is None else rewritten(outputs, _by_arrays)
    inputs = free_inputs(outputs)
    function = pytensor.function(inputs, list(outputs), mode=mode, allow_input_downcast=True)

    def evaluate(values: Mapping[str, Any]) -> list[Array]:
        with np.errstate(all="ignore"):
            return function(*(values[node.name] for node in inputs))

    return evaluate


def value_of(node: Node, values: Mapping[str, Any]) -> Array:
    return evaluator([node])(values)[0]


def batch_evaluator(outputs: list[Node], names: Collection[str]) -> Evaluate:
    """Return an evaluator whose named inputs, and whose outputs, have a first axis of draws."""
    batched = {
        x: pt.TensorType(x.dtype, (None, *x.type.shape))(name=x.name)
        for x in graph_inputs(outputs)
        if x.name in names
    }
    return evaluator(vectorize_graph(rewritten(outputs, _without_views), batched))


def _without_views(node: Node, x: Node, *_: Node) -> Node | None:
    """Drop the step that names a Deterministic, which PyTensor would repeat for each draw."""
    return x if isinstance(node.owner.op, ViewOp) else None


def _by_arrays(node: Node, x: Node, *others: Node) -> Node | None:
    """Rewrite an operation that PyTensor interprets entry by entry in terms of NumPy's."""
    match type(getattr(node.owner.op, "scalar_op", None)).__name__:
        case "Second":
            result = pt.switch(pt.eq(x, x), others[0], others[0])
        case "Add" | "Mul" if len(others) > 1:
            result = reduce(node.owner.op, others, x)
        case "Clip":
            result = pt.minimum(pt.maximum(x, others[0]), others[1])
        case "Softplus" if x.dtype == node.dtype:
            result = pt.maximum(x, 0) + pt.log1p(pt.exp(-abs(x)))
        case "Log1mexp":
            result = pt.switch(x < -1, pt.log1p(-pt.exp(x)), pt.log(-pt.expm1(x)))
        case _:
            return None
    return result.astype(node.dtype)


def free_inputs(outputs: Iterable[Node]) -> list[Node]:
    """Return the inputs that are not constants. They include data, and not only free variables."""
    return [node for node in graph_inputs(outputs) if not isinstance(node, Constant)]


def _as_tensor(node: Node) -> Node:
    if node.owner is not None and type(node.owner.op).__name__ == "XTensorFromTensor":
        return node.owner.inputs[0]
    return node.values if hasattr(node.type, "dims") else node


def _like(tensor: Node, model: Node) -> Node:
    """Give a tensor the named dimensions of another variable, if that has any."""
    if not hasattr(model.type, "dims"):
        return tensor
    from pytensor.xtensor import as_xtensor

    return as_xtensor(tensor, dims=model.type.dims)


#: Operations that only pick, repeat or move the entries of their first input.
REARRANGING = frozenset(
    "AdvancedSubtensor AdvancedSubtensor1 Alloc Assert CheckAndRaise CheckParameterValue "
    "DeepCopyOp DimShuffle Identity Repeat Reshape SpecifyShape Subtensor ViewOp".split()
)

#: Operations that are linear in their first input.
LINEAR_IN_FIRST = REARRANGING | {"Cast", "CumOp", "ExtractDiag", "Neg", "Split", "Sum", "TrueDiv"}

#: Operations that are linear in any one input while the others stay fixed.
PRODUCTS = frozenset({"BatchedDot", "Dot", "Mul", "StructuredDot"})

#: Operations that are linear in the given inputs taken together.
SUMS = {
    "Add": slice(None),
    "Sub": slice(None),
    "Join": slice(None),
    "MakeVector": slice(None),
    "Second": slice(1, 2),
    "Switch": slice(1, 3),
    "IncSubtensor": slice(0, 2),
    "AdvancedIncSubtensor": slice(0, 2),
    "AdvancedIncSubtensor1": slice(0, 2),
}

#: A formula may become a coefficient's name, in which a DataTree forbids "/".
_SIGNS = {"Add": "+", "Sub": "-", "Mul": "*", "TrueDiv": "÷", "Pow": "^", "Dot": "@"}


def operation(node: Node) -> str:
    """Name the operation that computes a variable, or return "" for an input."""
    if node.owner is None:
        return ""
    op = node.owner.op
    op = op.scalar_op if isinstance(op, Elemwise) else op
    op = op.core_op if isinstance(op, Blockwise) else op
    name = type(op).__name__
    product = name == "CumOp" and op.mode != "add"
    rounds = name == "Cast" and not node.dtype.startswith("float")
    return "CumProd" if product else "Round" if rounds else name


def valued_inputs(node: Node) -> list[Node]:
    """Return the inputs whose values matter to a variable, as opposed to their shapes alone."""
    name = operation(node)
    if name in ("", "Shape", "Shape_i"):
        return []
    return node.owner.inputs[1:] if name == "Second" else node.owner.inputs


def behind(node: Node, operations: Collection[str]) -> Node:
    """Skip back over a chain of these operations, and return the node that it starts from."""
    while operation(node) in operations:
        node = valued_inputs(node)[0]
    return node


def unpadded(node: Node) -> Node:
    """Return a node without the leading axes that broadcasting added."""
    padded = operation(node) == "DimShuffle" and node.owner.op.is_left_expand_dims
    return unpadded(node.owner.inputs[0]) if padded else node


def constant_value(node: Node) -> float | None:
    """Return the number that fills a constant array, or None if there is no such number."""
    node = behind(node, REARRANGING | {"Cast", "Second"})
    distinct = np.unique(node.data) if isinstance(node, TensorConstant) else np.empty(0)
    return float(distinct[0]) if len(distinct) == 1 else None


def as_formula(node: Node, nested: bool = False, depth: int = 6) -> str:
    """Write a small graph as a formula, such as ``s*z``."""
    name = operation(node)
    if node.name:
        return str(node.name)
    if isinstance(node, Constant):
        return f"{node.data.item():g}" if getattr(node.data, "size", 0) == 1 else "data"
    if not depth or not name:
        return "..."
    if name in REARRANGING or name == "Cast":
        inner = as_formula(node.owner.inputs[0], nested or "Subtensor" in name, depth)
        return f"{inner}[...]" if "Subtensor" in name else inner
    if "IncSubtensor" in name:
        return as_formula(node.owner.inputs[1], nested, depth - 1)
    if name not in _SIGNS:
        arguments = ", ".join(as_formula(x, False, depth - 1) for x in valued_inputs(node))
        return f"{name.lower()}({arguments})"
    parts = [as_formula(x, not name == operation(x) == "Mul", depth - 1) for x in node.owner.inputs]
    return f"({_SIGNS[name].join(parts)})" if nested else _SIGNS[name].join(parts)


def observed_entries(joined: Node) -> Array:
    """Return which entries were observed, of a variable whose other entries PyMC imputes."""
    return joined.owner.inputs[0].owner.inputs[-1].data


def is_imputed(variable: Node) -> bool:
    """Whether PyMC made a free variable for the missing values of an observed one."""
    return variable.name.endswith("_unobserved")

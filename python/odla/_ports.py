"""What a session says of its model."""

from dataclasses import dataclass

# Where ONNX's name for a type is not NumPy's.
_ONNX_NAMES = {"float32": "float", "float64": "double", "object": "string"}


def tensor_type(element: str) -> str:
    """The type of a tensor of these elements, as ONNX writes it."""
    return f"tensor({_ONNX_NAMES.get(element, element)})"


@dataclass(frozen=True)
class NodeArg:
    """An input or an output."""

    name: str
    #: As ONNX writes it, such as `tensor(float)`.
    type: str
    #: An open size is its name, or None. It is empty if the rank is open too.
    shape: list[int | str | None]


def node_arg(
    name: str, element: str, shape: list[int | str | None] | None, labels: list[int | str] | None
) -> NodeArg:
    """The description of a tensor or, given its `labels`, of a `ZipMap`."""
    tensor = tensor_type(element)
    if labels is None:
        return NodeArg(name, tensor, shape or [])
    key = "string" if any(isinstance(label, str) for label in labels) else "int64"
    return NodeArg(name, f"seq(map({key},{tensor}))", [])


@dataclass(frozen=True)
class ModelMetadata:
    """What the file says about its model."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]

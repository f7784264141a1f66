"""Makes a trunk of any ONNX feature extractor, with the boundary that compiled trunks have."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnx.inliner
from onnx import helper

from ..errors import StackfoldError, first_line, some
from .builder import MAX_WEIGHT_BYTES, OPSETS, Graph, all_nodes, tensor
from .runtime import open_session

_IMAGENET_MEAN_AND_STD = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
_LUMINANCE = (0.299, 0.587, 0.114)
_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE)


@dataclass(frozen=True)
class _Input:
    """How a network takes its images. A length is `None` where it may vary."""

    name: str
    dtype: np.dtype
    channels_first: bool
    channels: int
    batch: int | None
    sides: tuple[int | None, int | None]


def fixed_size(path: Path) -> tuple[int, int] | None:
    """The (height, width) that the network must be given, if it fixes both."""
    height, width = _input_of(_load(path), path).sides
    return (height, width) if height and width else None


def as_trunk(path: Path, size: tuple[int, int]) -> bytes:
    """The network as a graph from pixels to features.

    The graph takes pixels from 0 to 255, of shape (N, *size, 3). For each of the network's
    floating-point outputs it gives (N, n) features, averaged over any positions or tokens.
    A float input is scaled as (pixels / 255 - mean) / std, with the `mean` and `std` in the file's
    metadata, or else ImageNet's.
    """
    model = _load(path)
    image = _input_of(model, path)
    if any(side not in (None, length) for side, length in zip(image.sides, size, strict=True)):
        height, width = (side or "any" for side in image.sides)
        raise StackfoldError(
            f"{path} takes images of {height} by {width} pixels, not {size[0]} by {size[1]}. "
            "Set its image size to match."
        )
    scaling = _scaling(model, image, path)
    network = _self_contained(model, image, path)
    declared = [tensor("input", np.float32, ["N", *size, 3])]
    pixels = np.random.default_rng(0).integers(0, 256, (2, *size, 3)).astype(np.float32)
    pixels[0] /= 2

    def unpooled(batch: int | None) -> tuple[Graph, list[str], bytes]:
        graph = Graph()
        x = _prepare(graph, "input", image, *scaling)
        results = _apply(graph, network, x, image.dtype, batch)
        whole = graph.model(declared, [tensor(y, np.float32) for y in results])
        return graph, results, whole.SerializeToString()

    graph, results, trial = unpooled(image.batch)
    if image.batch is None and not _takes_batches(trial, pixels):
        graph, results, trial = unpooled(1)
    samples = _try(trial, pixels, path)
    outputs = [
        _pool(graph, y, sample.shape, image.channels_first)
        for y, sample in zip(results, samples, strict=True)
    ]
    return graph.model(declared, outputs).SerializeToString()


def _load(path: Path) -> onnx.ModelProto:
    try:
        return onnx.load_model_from_string(path.read_bytes())
    except Exception as error:  # From the file system, or from the parser that onnx uses.
        raise StackfoldError(
            f"{path} cannot be read as an ONNX model. Check the path, or download or export it "
            f"again.\n({first_line(error)})"
        ) from error


def _input_of(model: onnx.ModelProto, path: Path) -> _Input:
    # Old exporters list the weights among the inputs.
    weights = {constant.name for constant in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weights]
    if len(inputs) != 1:
        raise StackfoldError(
            f"{path} must have one input, the image, and has: "
            f"{some(value.name for value in inputs) or 'none'}. Export only its image encoder."
        )
    declared = inputs[0].type.tensor_type
    shape = [side.dim_value if side.dim_value > 0 else None for side in declared.shape.dim]
    channels_last = len(shape) == 4 and shape[3] in (1, 3) and shape[1] not in (1, 3)
    # Exporters for PyTorch, where channels come first, may leave every length open.
    if len(shape) != 4 or not (channels_last or shape[1] in (1, 3, None)):
        raise StackfoldError(
            f"{path} takes an input of shape {shape}. It must take a batch of images with one or "
            "three channels, as (N, channels, height, width) or (N, height, width, channels)."
        )
    if declared.elem_type not in (*_FLOATS, onnx.TensorProto.UINT8):
        kind = onnx.TensorProto.DataType.Name(declared.elem_type).lower()
        raise StackfoldError(f"{path} takes {kind} pixels. Export it for float32 or uint8.")
    batch, channels, height, width = (
        shape[i] for i in ((0, 3, 1, 2) if channels_last else range(4))
    )
    dtype = helper.tensor_dtype_to_np_dtype(declared.elem_type)
    return _Input(inputs[0].name, dtype, not channels_last, channels or 3, batch, (height, width))


def _scaling(model: onnx.ModelProto, image: _Input, path: Path) -> tuple[np.ndarray, np.ndarray]:
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    if metadata.keys().isdisjoint({"mean", "std"}):
        mean, std = np.reshape(_IMAGENET_MEAN_AND_STD, (2, image.channels, -1)).mean(axis=2)
        return mean, std
    advice = StackfoldError(
        f"The metadata of {path} must give both mean and std, for pixels from 0 to 1: one number "
        "each or one for each channel, as in [0.5, 0.5, 0.5], and a std above 0."
    )
    try:
        mean, std = (
            np.broadcast_to(np.array(json.loads(f"[{text.strip(' []()')}]"), float), image.channels)
            for text in (metadata["mean"], metadata["std"])
        )
    except (KeyError, TypeError, ValueError) as error:
        raise advice from error
    # A mean such as 123.7 is meant for pixels from 0 to 255.
    if not (np.all(np.abs(mean) <= 1) and np.all(np.isfinite(std) & (std > 0))):
        raise advice
    return mean, std


def _self_contained(model: onnx.ModelProto, image: _Input, path: Path) -> bytes:
    """The network in the form that `Graph.inline` takes: in one piece, and in our opset."""
    try:
        onnx.load_external_data_for_model(model, str(path.parent))
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise StackfoldError(
            f"{path} keeps its weights in another file, which must lie beside it.\n"
            f"({first_line(error)})"
        ) from error
    if sum(constant.ByteSize() for constant in model.graph.initializer) > MAX_WEIGHT_BYTES:
        raise StackfoldError(f"{path} has over 2 GB of weights. Use a smaller network.")

    version = OPSETS[""]
    try:
        if model.functions:
            model = onnx.inliner.inline_local_functions(model)
        if any(o.domain in ("", "ai.onnx") and o.version != version for o in model.opset_import):
            model = onnx.version_converter.convert_version(model, version)
    except Exception as error:  # The converter's errors share no other base.
        raise StackfoldError(
            f"{path} cannot be converted to ONNX opset {version}. Export it with that opset.\n"
            f"({first_line(error)})"
        ) from error
    if custom := sorted({n.op_type for n in all_nodes(model.graph) if n.domain not in OPSETS}):
        raise StackfoldError(
            f"{path} needs custom operators ({some(custom)}), and no code is loaded for a model. "
            "Export it with standard ones."
        )

    features = [y for y in model.graph.output if y.type.tensor_type.elem_type in _FLOATS]
    if not features:
        raise StackfoldError(
            f"{path} has no floating-point output. Export it to give features, and not labels."
        )
    model.graph.ClearField("input")
    model.graph.input.append(tensor(image.name, image.dtype))
    model.graph.ClearField("output")
    model.graph.output.extend(features)
    return model.SerializeToString()


def _prepare(graph: Graph, x: str, image: _Input, mean: np.ndarray, std: np.ndarray) -> str:
    if image.channels == 1:
        x = graph.op("ReduceSum", graph.op("Mul", x, np.array(_LUMINANCE)), (3,))
    if image.dtype == np.uint8:
        x = graph.op("Round", x)
    else:
        x = graph.op("Add", graph.op("Mul", x, 1 / (255 * std)), -mean / std)
    if image.channels_first:
        x = graph.op("Transpose", x, perm=(0, 3, 1, 2))
    return graph.cast(x, image.dtype)


def _apply(graph: Graph, network: bytes, x: str, dtype: np.dtype, batch: int | None) -> list[str]:
    """The float32 outputs for any number of images, of a network that may need a fixed `batch`."""
    if batch is None:
        return [graph.cast(y, np.float32) for y in graph.inline(network, x)]
    # A loop gives it one image at a time, repeated to fill its batch, and keeps the first row.
    body = Graph(prefix="each/")
    body.constants = graph.constants
    filled = body.op("Expand", "each/image", (batch, 1, 1, 1))
    rows = [_first_row(body, y, batch) for y in body.inline(network, filled)]
    inputs, outputs = [tensor("each/image", dtype)], [tensor(y, np.float32) for y in rows]
    loop = helper.make_graph(body.nodes, "each", inputs, outputs)
    results = [f"stacked{index}" for index in range(len(rows))]
    graph.nodes.append(helper.make_node("Scan", [x], results, body=loop, num_scan_inputs=1))
    return results


def _first_row(graph: Graph, y: str, batch: int) -> str:
    # The reshaping changes nothing, and fails if the output's first axis is not the batch.
    shape = graph.op("Concat", (batch,), graph.op("Shape", y, start=1), axis=0)
    return graph.cast(graph.op("Gather", graph.op("Reshape", y, shape), 0), np.float32)


def _takes_batches(graph: bytes, pixels: np.ndarray) -> bool:
    """Whether an image gives the same in a batch as alone, as a file that allows batches claims.

    Some have a batch of 1 written into them, and those quantised by others share scales in a batch.
    """
    try:
        session = open_session(graph)
        together, alone = (session.run(None, {"input": x}) for x in (pixels, pixels[:1]))
    except Exception:  # If the batch was not the cause, `_try` reports it.
        return False
    return all(
        both.shape == (len(pixels), *one.shape[1:])
        and np.linalg.norm(both[:1] - one) <= 1e-4 * np.linalg.norm(one)
        for both, one in zip(together, alone, strict=True)
    )


def _try(graph: bytes, pixels: np.ndarray, path: Path) -> list[np.ndarray]:
    """The outputs for some images, which show their shapes better than the file declares them."""
    _, height, width, _ = pixels.shape
    try:
        outputs = open_session(graph).run(None, {"input": pixels})
    except Exception as error:  # ONNX Runtime's errors share no other base.
        raise StackfoldError(
            f"{path} does not run on images of {height} by {width} pixels, with one row of "
            "results for each. Set the image size that it was exported for, and check that the "
            f"batch is the first axis of its outputs.\n({first_line(error)})"
        ) from error
    for output in outputs:
        if not output.size or output.ndim > 4:
            raise StackfoldError(
                f"{path} gives an output of shape {output.shape[1:]} for each image. Export it to "
                "give only vectors, tokens or feature maps."
            )
        if not np.isfinite(output).all():
            raise StackfoldError(
                f"{path} gives values that are not finite. Check its weights, and the mean and "
                "std in its metadata."
            )
    return outputs


def _pool(
    graph: Graph, y: str, shape: tuple[int, ...], channels_first: bool
) -> onnx.ValueInfoProto:
    """Declare an output's mean over its tokens or positions."""
    axis = len(shape) - 1
    if len(shape) == 4:
        # Some networks change the order midway. Of a square map, the channels are the odd axis out.
        _, first, middle, last = shape
        is_clear = (first == middle) != (middle == last)
        axis = 1 if (middle == last if is_clear else channels_first) else 3
    elif len(shape) == 3 and shape[2] == 1:
        axis = 1
    if positions := [other for other in range(1, len(shape)) if other != axis]:
        y = graph.op("ReduceMean", y, positions)
    return tensor(graph.op("Flatten", y), np.float32, ["N", shape[axis] if axis else 1])

"""A model as one ONNX file, to run without this package."""

import copy
import json
import warnings
from pathlib import Path

import torch

from companion.model.network import Network
from companion.system.files import atomic

EXPORTED = rb"\A.{,8}pooling-companion"  # the producer's name tells one, for `outputs.claim`


def export(model: Network, path: Path) -> None:
    """See `Model.export`."""
    portable, size = copy.deepcopy(model).to("cpu", torch.float32).eval(), model.backbone.size
    with warnings.catch_warnings(action="ignore"):  # the exporter's, about its own insides
        program = torch.onnx.export(
            portable,
            (torch.zeros(2, 3, size, size),),
            input_names=["pixels"],
            output_names=["logits"],
            dynamic_shapes=[{0: "batch"}],
            verbose=False,
        )
    assert program is not None
    program.model.producer_name, program.model.producer_version = "pooling-companion", ""
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # they hold the paths of this machine's source files
    facts = {"classes": model.classes, "size": size, "resize": model.spec.resize}
    facts["mirror"] = not model.backbone.second_look
    program.model.metadata_props.update({name: json.dumps(fact) for name, fact in facts.items()})
    with atomic(path) as scratch:
        scratch.write_bytes(program.model_proto.SerializeToString())

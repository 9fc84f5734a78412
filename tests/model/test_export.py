"""Every kind of head answers in onnxruntime as `predict` does."""

import json

import numpy as np
import onnxruntime
import pytest
from scipy.special import softmax

import companion
from companion.datasets.images import read_view
from tests.layouts import scene

CNN, VIT = {"backbone": "resnet18", "image_size": 64}, {"backbone": "dinov2", "image_size": 56}
HEADS = {
    "auto": VIT | {"second_look": True},
    "probe": VIT,
    "attention": CNN,
    "gap": CNN,
    "netbow": CNN | {"words": 8},
    "att-netvlad": CNN | {"words": 4},
    "fisher": CNN | {"words": 2},
    "bilinear": CNN | {"reduce": 32},
    "maclaurin": CNN | {"out_features": 64},
    "sketch": CNN,
    "att-lrbp": CNN,
}


@pytest.mark.parametrize("method", HEADS)
def test_onnxruntime_agrees_with_predict(weaves, tmp_path, method):
    model = companion.fit(weaves, method, epochs=1, precision="float32", **HEADS[method])
    model.export(path := tmp_path / "model.onnx")
    assert companion.__path__[0].encode() not in path.read_bytes()
    session = onnxruntime.InferenceSession(path)
    facts = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    images = [scene(0), weaves.test["path"][0], scene(1)]
    views = [read_view(image, None, facts["size"], facts["resize"]) for image in images]
    expected = model.predict(images)
    for count in (1, 3):
        x = np.stack(views[:count], dtype=np.float32).transpose(0, 3, 1, 2)
        sides = [x, x[..., ::-1]] if facts["mirror"] else [x]
        logits = np.mean([session.run(["logits"], {"pixels": side})[0] for side in sides], 0)
        assert [facts["classes"][i] for i in logits.argmax(1)] == list(expected["label"][:count])
        found = softmax(logits, 1).max(1)
        np.testing.assert_allclose(found, expected["probability"][:count], atol=0.01)

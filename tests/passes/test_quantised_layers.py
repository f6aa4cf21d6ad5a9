import numpy as np
import pytest

from onnx_text import check, model_of

X = "float[n,4,6] x"
NUMBERS = {
    "q": np.arange(1800).astype("i1").reshape(6, 300), "scale": 0.25, "zero": np.int8(3), "w": (5, 4, 1),
    "bias": np.arange(5, dtype="i4"), "one": np.ones(1, "i4"), "rows": [-1, 6], "m": (6, 5),
    "scales": np.arange(1, 7, dtype="f4"),
}  # fmt: skip


@pytest.mark.parametrize(
    ("body", "ops"),
    [
        ("d=DequantizeLinear(q,scale,zero) y=MatMul(x,d)", "Cast MatMul Mul Sub"),
        ("d=DequantizeLinear<axis=0>(q,scales) y=MatMul(x,d)", "Cast MatMul Mul"),
        (
            "b=DequantizeLinear(bias,scale) r=Reshape(x,rows) p=MatMul(r,m) y=Add(p,b)",
            "DequantizeLinear Gemm Reshape",
        ),
        ("b=DequantizeLinear(bias,scale) p=MatMul(x,m) y=Add(p,b)", "Add DequantizeLinear MatMul"),
        (
            "b=DequantizeLinear(bias,scale) c=Conv(x,w) t=Transpose<perm=[0,2,1]>(c) y=Add(t,b)",
            "Conv DequantizeLinear Transpose",
        ),
        (
            "b=DequantizeLinear(one,scale) c=Conv(x,w) t=Transpose<perm=[0,2,1]>(c) y=Add(t,b)",
            "Add Conv DequantizeLinear Transpose",
        ),
    ],
)
def test_integer_weights_and_biases(body, ops):
    check(model_of(X, body, **NUMBERS), ops)

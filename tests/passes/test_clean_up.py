import numpy as np
import pytest

from onnx_text import assert_simplify_keeps, check, graph_of, model_of, ops_of
from tfgraft_passes.protos import constants_of
from tfgraft_passes.simplify.sweeps import simplify

X = "float[n,4,6] x"
NUMBERS = {
    "zero": 0.0, "one": 1.0, "two": 2.0, "i0": [0], "i1": [1], "i2": [2], "i3": [3], "rest": [-1],
    "end": [2**62], "start": [-(2**62)], "no_pads": [0] * 6, "heads": [2, 3], "six": [6], "w": (6, 5),
    "five": [5], "yes": True, "zeros": np.zeros((3, 1, 1, 1), np.float32),
}  # fmt: skip


@pytest.mark.parametrize(
    ("body", "ops"),
    [
        ("a=Identity(x) b=Relu(a) y=Identity(b)", "Relu"),
        ("y=Identity(x)", "Identity"),
        ("a=Mul(one,x) b=Add(a,zero) c=Pad(b,no_pads) d=Cast<to=1>(c) y=Relu(d)", "Relu"),
        ("y=Add(x,zeros)", "Add"),
        ("y=Sub(zero,x)", "Sub"),
        ("a=Slice(x,i0,end,i0) y=Relu(a)", "Relu"),
        ("y=Slice(x,rest,start,i1,rest)", "Slice"),
        ("a=Cast<to=11>(x) b=Cast<to=1>(a) y=Relu(b)", "Relu"),
        ("a=Cast<to=6>(x) y=Cast<to=1>(a)", "Cast Cast"),
        ("a=Where(yes,x,two) y=Relu(a)", "Relu"),
        ("a=Erf(two) b=Sqrt(a) y=Mul(x,b)", "Mul"),
        ("y=Sqrt(two)", "Identity"),
        ("a=Constant<value_floats=[3.0]>() y=Mul(x,a)", "Mul"),
        ("a=Relu(x) b=Relu(x) y=Sub(a,b)", "Relu Sub"),
        ("a=Elu<alpha=1.0>(x) b=Elu<alpha=2.0>(x) y=Sub(a,b)", "Elu Elu Sub"),
        ("s=Shape(x) a=Gather(s,i2) b=Cast<to=1>(a) y=Div(x,b)", "Div"),
        ("s=Shape(x) a=Gather(s,i0) b=Cast<to=1>(a) y=Div(x,b)", "Shape Gather Cast Div"),
        ("s=Shape(x) a=Slice(s,i0,i2) t=Concat<axis=0>(a,heads) y=Reshape(x,t)", "Reshape"),
        ("a=Unsqueeze(x,i1) b=Squeeze(a,i1) y=Relu(b)", "Relu"),
        ("a=Unsqueeze(x,i1) y=Flatten(a)", "Reshape"),
        ("a=ReduceSum<keepdims=0>(x,i1) y=Unsqueeze(a,i1)", "ReduceSum"),
        ("a=ReduceSum<keepdims=0>(x,i1) y=Unsqueeze(a,i2)", "ReduceSum Unsqueeze"),
    ],
)
def test_clean_up(body, ops):
    check(model_of(X, body, **NUMBERS), ops)


def test_tensordot_with_two_dynamic_axes_is_one_matmul():
    body = """s=Shape(x) c=Cast<to=6>(s) f=Slice(c,i0,i2) p=ReduceProd(f) q=Cast<to=7>(p)
        t=Concat<axis=0>(q,six) a=Reshape(x,t) b=MatMul(a,w)
        g=Cast<to=7>(f) u=Concat<axis=0>(g,five) y=Reshape(b,u)"""
    check(model_of("float[n,length,6] x", body, **NUMBERS), "MatMul")


def test_a_constant_target_still_takes_an_empty_batch():
    body = "s=Shape(x) a=Slice(s,i0,i2) b=Gather(s,i2) c=Mul(b,six) t=Concat<axis=0>(a,c) y=Reshape(x,t)"
    assert_simplify_keeps(model_of("float[n,4,m,6] x", body, **NUMBERS), sizes=(0, 3))


def test_a_constant_condition_leaves_one_branch():
    body = """s=Shape(x) a=Gather(s,i2) c=Equal(a,six)
        y,z=If(c)<then_branch=t()=>(u,v){u=Relu(x) v=Identity(x)},
            else_branch=e()=>(p,q){p=Neg(x) q=Abs(x)}>"""
    graph = assert_simplify_keeps(model_of(X, body, "y,z", **NUMBERS))
    assert ops_of(graph) == ["Identity", "Relu"]


@pytest.mark.parametrize(
    ("body", "ops"),
    [
        (
            "a=RandomUniform<shape=[6]>() b=RandomUniform<shape=[6]>() y=Sub(a,b)",
            "RandomUniform RandomUniform Sub",
        ),
        ("a=Expand(two,huge) y=Concat<axis=0>(a,x)", "Concat Expand"),
        ("a=DequantizeLinear(q,two) t=Transpose(a) y=MatMul(x,t)", "Cast MatMul Mul"),
        ("a=Cast<to=1>(q) y=MatMul(x,a)", "Cast MatMul"),
        ("y=Div(i1,i0)", "Div"),
        ("t=Transpose(tied) a=MatMul(x,tied) y=MatMul(a,t)", "MatMul MatMul Transpose"),
    ],
)
def test_what_must_not_be_folded(body, ops):
    graph = graph_of(
        "float[n,20] x", body, huge=[10**7, 20], tied=(20, 500), q=np.ones((20, 20), np.int8), **NUMBERS
    )
    simplify(graph)
    assert ops_of(graph) == ops.split()


def test_only_constants_with_the_same_bits_merge():
    first = np.zeros((6, 200), np.float32)
    almost = first.copy()
    almost[0, 1] = 1  # between the elements that are sampled
    body = "p=MatMul(x,a) q=MatMul(z,b) r=MatMul(z,c) y=Sum(p,q,r)"
    graph = check(
        model_of(f"{X}, float[n,4,6] z", body, a=first, b=almost, c=first), "MatMul MatMul MatMul Sum"
    )
    assert len(constants_of(graph)) == 2

import math

import numpy as np
import pytest

from onnx_text import assert_simplify_keeps, check, graph_of, model_of, ops_of
from tfgraft_passes.simplify.sweeps import simplify

NUMBERS = {
    "zero": 0.0, "half": 0.5, "one": 1.0, "two": 2.0, "three": 3.0, "six": 6.0, "sixth": 1 / 6, "fifth": 0.2,
    "root": math.sqrt(2), "minus": -math.sqrt(0.5), "cubic": 0.044715, "scale": math.sqrt(2 / math.pi),
    "eps": 1e-3, "last": [-1], "i1": [1], "hw": [2, 3], "g": (6,), "h": (6,), "c": (4, 1, 1), "d": (4, 1, 1),
    "w": (4, 4, 3, 3), "grouped": (4, 2, 3, 3), "v": (4,), "positive": np.float32([1, 2, 3, 4]),
    "m": (6, 6), "crop": [0, 0, -1, 0, 0, 0, 0, 0],
    "pads": [0, 0, 1, 2, 0, 0, 2, 1], "nhwc_pads": [0, 1, 2, 0, 0, 2, 1, 0],
    "rows": [1, -1, 6, 1], "but_1": [0, 2, 3], "both": [1, 2],
    "order": [2, 0, 3, 1], "repeats": [0, 0, 1, 2],
    "infinite": np.float32([1, np.inf, 1, 1]).reshape(4, 1, 1), "wide": np.float32([[[[[3]]]]]),
}  # fmt: skip
IMAGE = "float[n,4,5,6] x"
RELU6 = "a=Add(x,three) r=Clip(a,zero,six) "
ERF_GELU = "a=Div(x,root) e=Erf(a) b=Add(e,one) p=Mul(x,half) y=Mul(p,b)"
TANH_GELU = """s=Mul(x,x) q=Mul(s,x) a=Mul(q,cubic) b=Add(x,a) i=Mul(scale,b) t=Tanh(i) u=Add(one,t)
    p=Mul(x,u) y=Mul(half,p)"""


@pytest.mark.parametrize(
    ("body", "ops"),
    [
        ("a=Relu(x) y=Min(a,six)", "Clip"),
        ("a=Max(x,six) y=Min(a,three)", "Max Min"),
        (RELU6 + "y=Div(r,six)", "HardSigmoid"),
        (RELU6 + "y=Mul(r,fifth)", "Add Clip Mul"),
        ("a=Mul(x,fifth) b=Add(a,half) y=Clip(b,zero,one)", "HardSigmoid"),
        (RELU6 + "s=Mul(r,sixth) y=Mul(x,s)", "HardSwish"),
        (RELU6 + "s=Mul(r,x) y=Div(s,six)", "HardSwish"),
        ("a=Add(x,wide) r=Clip(a,zero,six) s=Mul(r,x) y=Div(s,six)", "Add Clip Mul Div"),
        (ERF_GELU, "Gelu"),
        ("a=Mul(x,minus) e=Erf(a) b=Sub(one,e) p=Mul(half,x) y=Mul(p,b)", "Gelu"),
        ("a=Mul(x,minus) e=Erf(a) b=Add(one,e) p=Mul(half,x) y=Mul(p,b)", "Mul Erf Add Mul Mul"),
        (TANH_GELU, "Gelu"),
        (TANH_GELU.replace("cubic", "fifth"), "Mul Mul Mul Add Mul Tanh Add Mul Mul"),
        ("a=Mul(x,fifth) y=Max(x,a)", "LeakyRelu"),
        ("a=Mul(x,two) y=Max(x,a)", "Mul Max"),
        ("p=Relu(x) a=Neg(x) r=Relu(a) q=Mul(g,r) y=Add(p,q)", "PRelu"),
        ("p=Relu(x) r=Min(x,zero) q=Mul(g,r) y=Sub(p,q)", "PRelu"),
        ("p=Relu(x) r=Min(x,one) q=Mul(g,r) y=Add(p,q)", "Relu Min Mul Add"),
    ],
)
def test_activations(body, ops):
    check(model_of(IMAGE, body, opset=20, **NUMBERS), ops, extremes=True)


def test_integer_arithmetic_is_no_activation():
    check(model_of("int32[n,9] x", RELU6 + "y=Div(r,six)", **{
        name: np.int32(NUMBERS[name]) for name in ("zero", "three", "six")
    }), "Add Clip Div")  # fmt: skip


def moments(axes):
    return f"m1=ReduceMean(x,{axes}) e=Sub(x,m1) q=Mul(e,e) m2=ReduceMean(q,{axes}) a=Add(m2,eps) s=Sqrt(a) "


SHIFTED = """m1=ReduceMean(x,last) e=Sub(x,m1) q=Mul({0},{0}) m2=ReduceMean(q,last) u=ReduceMean({0},last)
    k=Mul(u,u) l=Sub(m2,k) p=Max(l,zero) a=Add(p,eps) s=Sqrt(a) """
KERAS_2_NORM = """r=Reshape(x,rows)
    m1=ReduceMean<keepdims=0>(r,but_1) u=Unsqueeze(m1,both) e=Sub(r,u) q=Mul(e,e)
    m2=ReduceMean<keepdims=0>(q,but_1) n=Shape(m1) ones=Expand(one,n) zeros=Expand(zero,n)
    b=BatchNormalization(r,ones,zeros,m1,m2) s=Shape(x) o=Reshape(b,s) p=Mul(o,g) y=Add(p,h)"""
KERAS_NORM = "r=Reciprocal(s) i=Mul(r,{0}) p=Mul(x,i) k=Neg(m1) l=Mul(k,i) o=Add(l,{1}) y=Add(p,o)"


@pytest.mark.parametrize(
    ("body", "ops"),
    [
        (moments("last") + "y=Div(e,s)", "LayerNormalization"),
        (moments("last") + "o=Div(e,s) p=Mul(o,g) y=Add(p,h)", "LayerNormalization"),
        (moments("last") + KERAS_NORM.format("g", "h"), "LayerNormalization"),
        (SHIFTED.format("e") + "y=Div(e,s)", "LayerNormalization"),
        (
            SHIFTED.format("x").replace("u=ReduceMean(x,last)", "u=Identity(m1)") + "y=Div(e,s)",
            "LayerNormalization",
        ),
        (KERAS_2_NORM, "LayerNormalization"),
        (moments("hw") + KERAS_NORM.format("c", "d"), "InstanceNormalization"),
        (moments("i1") + "y=Div(e,s)", "ReduceMean Sub Mul ReduceMean Add Sqrt Div"),
        (moments("last") + "y=Div(x,s)", "ReduceMean Sub Mul ReduceMean Add Sqrt Div"),
    ],
)
def test_normalisation(body, ops):
    check(model_of(IMAGE, body, **NUMBERS), ops, extremes=True)


def test_layer_norm_is_accurate_far_from_zero():
    body = "x=Add(z,far) " + moments("last") + "y=Div(e,s)"
    graph = assert_simplify_keeps(model_of("float[n,64] z", body, far=100.0, **NUMBERS))
    assert ops_of(graph) == ["Add", "LayerNormalization"]


@pytest.mark.parametrize(
    ("body", "ops"),
    [
        (RELU6 + "s=Mul(r,x) y=Div(s,six)", "HardSigmoid Mul"),
        (ERF_GELU, "Div Erf Add Mul Mul"),
        (TANH_GELU, "Pow Mul Add Mul Tanh Add Mul Mul"),
        (
            moments("@").replace("ReduceMean", "ReduceMean<axes=[3]>").replace(",@", "")
            + KERAS_NORM.format("g", "h"),
            "ReduceMean Sub Pow ReduceMean Add Sqrt Div Mul Add",
        ),
    ],
)
def test_an_old_opset_gets_no_op_that_it_lacks(body, ops):
    check(model_of(IMAGE, body, opset=13, **NUMBERS), ops)


@pytest.mark.parametrize(
    ("body", "ops"),
    [
        ("a=Conv(x,w) b=Add(a,c) e=Mul(d,b) f=Sub(e,c) y=Div(f,two)", "Conv"),
        ("a=Conv(x,w,v) y=BatchNormalization<epsilon=0.1>(a,v,v,v,positive)", "Conv"),
        ("a=ConvTranspose<group=2>(x,grouped) b=Add(a,c) y=Mul(b,d)", "ConvTranspose"),
        ("a=Conv(x,w) y=Add(a,v)", "Conv Add"),  # v runs along the width
        ("a=Conv(x,w) y=Sub(c,a)", "Conv Sub"),
        ("a=Div(x,six) b=Pad(a,pads) y=Conv(b,w)", "Conv"),
        ("a=Gather<axis=1>(x,order) y=Conv(a,w)", "Conv"),
        ("a=Gather<axis=1>(x,repeats) y=Conv(a,w)", "Gather Conv"),
        ("a=MatMul(x,m) b=Add(a,g) y=Mul(b,h)", "MatMul Add"),
        ("a=Mul(x,c) y=Add(a,d)", "BatchNormalization"),
        ("a=Pad(x,pads) y=Conv<pads=[1,0,0,1]>(a,w)", "Conv"),
        ("a=NHWC(x) b=Pad(a,nhwc_pads) e=NCHW(b) y=Conv(e,w)", "Conv"),
        ("a=Pad(x,pads,one) y=Conv(a,w)", "Pad Conv"),
        ("a=Pad(x,crop) y=Conv(a,w)", "Pad Conv"),
        ('a=Pad(x,pads) y=Conv<auto_pad="SAME_UPPER">(a,w)', "Pad Conv"),
        ("r=Relu(x) a=Pad(r,pads) y=MaxPool<kernel_shape=[3,3]>(a)", "Relu MaxPool"),
        ("a=Pad(x,pads) y=AveragePool<kernel_shape=[3,3]>(a)", "AveragePool"),
        ("y=ReduceMean<keepdims=0>(x,hw)", "GlobalAveragePool Flatten"),
    ],
)
def test_convolutions(body, ops):
    check(model_of(IMAGE, body, **NUMBERS), ops)


@pytest.mark.parametrize(
    "body", ["a=Conv(x,w) y=Mul(a,infinite)", "a=Conv(x,large) b=Mul(a,c) y=Conv(b,large)"]
)
def test_a_scale_stays_out_of_weights_that_it_would_ruin_or_duplicate(body):
    graph = graph_of("float[n,4,?,?] x", body, large=(4, 4, 9, 9), **NUMBERS)
    simplify(graph)
    assert "Mul" in ops_of(graph)


def test_zeros_stay_in_the_window_of_a_max_pool():
    check(model_of(IMAGE, "a=Pad(x,pads) y=MaxPool<kernel_shape=[3,3]>(a)", **NUMBERS), "Pad MaxPool")


@pytest.mark.parametrize(
    ("body", "ops"),
    [
        ("a=MatMul(x,m) b=Add(a,g) y=Mul(b,h)", "Gemm"),
        ("a=Gemm<transB=1,alpha=2.0>(x,m,g) y=Mul(a,h)", "Gemm"),
        ("a=Gemm<beta=2.0>(x,m,g) y=Add(a,h)", "Gemm Add"),
    ],
)
def test_dense_layers(body, ops):
    check(model_of("float[n,6] x", body, **NUMBERS), ops)


@pytest.mark.parametrize(
    ("second", "ops"),
    [
        ("u=Unsqueeze(c,i3) t=Tile(u,across)", "Resize"),
        ("u=Unsqueeze(c,i2) t=Tile(u,down)", "Resize Unsqueeze Tile Reshape"),
    ],
)
def test_repeated_pixels_are_a_resize(second, ops):
    body = f"a=Unsqueeze(x,i2) b=Tile(a,down) c=Reshape(b,tall) {second} y=Reshape(t,wide)"
    numbers = {
        "down": [1, 1, 2, 1, 1],
        "across": [1, 1, 1, 2, 1],
        "tall": [-1, 8, 5, 6],
        "wide": [-1, 8, 10, 6],
    }
    check(model_of(IMAGE, body, i2=[2], i3=[3], **numbers), ops)


@pytest.mark.parametrize(("size", "ops"), [([10, 18], "Resize"), ([10, 9], "Shape Concat Resize")])
def test_whole_factors_need_no_shape_arithmetic(size, ops):
    check(
        model_of(
            IMAGE, 's=Shape<end=2>(x) t=Concat<axis=0>(s,size) y=Resize<mode="linear">(x,,,t)', size=size
        ),
        ops,
    )


def test_attention_scores_are_not_transposed():
    body = 's=Einsum<equation="aecd,abcd->aceb">(x,z) y=Transpose<perm=[0,1,3,2]>(s)'
    check(model_of("float[n,t,4,3] x, float[n,s,4,3] z", body), "Transpose Transpose MatMul")


def test_an_integer_matmul_gets_no_gemm():
    body, ones = "a=MatMul(x,m) y=Add(a,g)", np.ones((6, 6), np.int32)
    check(model_of("int32[n,6] x", body, m=ones, g=ones[0]), "MatMul Add")


@pytest.mark.parametrize(
    ("inputs", "equation", "ops"),
    [
        ("float[n,t,4,3] x, float[n,s,4,3] z", "aecd,abcd->acbe", "Transpose Transpose MatMul"),
        ("float[n,4,t,s] x, float[n,s,4,3] z", "acbe,aecd->abcd", "Transpose MatMul Transpose"),
        ("float[n,t,6] x, float[6,4,3] z", "abc,cde->abde", "Reshape MatMul Reshape"),
        ("float[n,2,4,3] x, float[1,2,3,5] z", "...ij,...jk->...ik", "MatMul"),
        ("float[n,3] x, float[n,3] z", "bi,bi->b", "Reshape Reshape MatMul Reshape"),
        ("float[n,3] x, float[4,3] z", "nN,aN->na", "Transpose MatMul"),
        ("float[3,3] x, float[3,4] z", "ii,ij->j", "Einsum"),
        ("float[n,3] x, float[3,4] z", "ai,ij->j", "Einsum"),
    ],
)
def test_einsum(inputs, equation, ops):
    check(model_of(inputs, f'y=Einsum<equation="{equation}">(x,z)'), ops)


def test_a_projection_into_heads_keeps_its_bias_and_scale_with_the_matmul():
    body = 'a=Einsum<equation="abc,cde->abde">(x,w) b=Add(a,bias) y=Mul(b,half)'
    graph = check(model_of("float[n,t,6] x", body, w=(6, 4, 3), bias=(4, 3), half=0.5), "MatMul Add Reshape")
    assert graph.nodes[-1].op == "Reshape"

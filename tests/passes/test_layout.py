import random

import numpy as np
import pytest

from onnx_text import assert_simplify_keeps, check, model_of, ops_of

X = "float[n,4,h,6] x"
NUMBERS = {
    "w": (4, 4, 1, 1), "w8": (4, 8, 1, 1), "row": (4, 4, 1, 3), "cube": (4, 4, 1, 1, 1), "c": (4,), "k": 1.5,
    "pads": [0, 1, 2, 0, 0, 3, 0, 0], "hw": [1, 2], "i0": [0], "i1": [1], "i3": [3], "halves": [2, 2],
    "order": [3, 1, 0, 2], "twice": [1, 1, 2, 1], "scales": np.float32([1, 2, 3, 1]), "cell": [-1, 1, 1, 4],
    "deeper": np.float32([1, 1, 1, 2]), "big": [2**40], "four": [4],
}  # fmt: skip


def between_convolutions(body, weights="w"):
    """`body` makes b of a, channels last."""
    return model_of(X, f"p=Conv(x,w) a=NHWC(p) {body} q=NCHW(b) y=Conv(q,{weights})", **NUMBERS)


@pytest.mark.parametrize(
    ("body", "ops"),
    [
        ("b=Relu(a)", "Relu"),
        ("s=Sigmoid(a) m=Mul(a,s) b=Max(m,c)", "Sigmoid Mul Max"),
        ('b=Pad<mode="edge">(a,pads)', "Pad"),
        ("b=Slice(a,i1,big,i1)", "Slice"),
        ("b=Tile(a,twice)", "Tile"),
        ("g=Gather<axis=-1>(a,order) b=Relu(g)", "Gather Relu"),
        ("b=Softmax(a)", "Softmax"),
        ("l,r=Split<axis=3>(a,halves) b=Concat<axis=-1>(r,l)", "Split Concat"),
        ('b=Resize<mode="linear">(a,,scales)', "Resize"),
        ("m=ReduceMax(a,i3) b=Sub(a,m)", "ReduceMax Sub"),
        ("m=ReduceMean(a,hw) s=Sigmoid(m) b=Mul(a,s)", "GlobalAveragePool Sigmoid Mul"),
        (
            "m=ReduceMean<keepdims=0>(a,hw) r=Reshape(m,cell) t=NCHW(r) e=Conv(t,w) u=NHWC(e) b=Mul(a,u)",
            "GlobalAveragePool Conv Mul",
        ),
    ],
)
def test_the_layout_is_carried_through(body, ops):
    check(between_convolutions(body), f"Conv Conv {ops}")


def test_a_resize_of_the_channels_keeps_its_layout():
    check(between_convolutions("b=Resize(a,,deeper)", "w8"), "Conv Conv Resize Transpose Transpose")


@pytest.mark.parametrize(
    ("body", "outputs", "ops"),
    [
        ("a=NHWC(x) y=ReduceSum<keepdims=0>(a,hw)", "y", "ReduceSum"),
        ("a=NHWC(x) y=ReduceSum<keepdims=0>(a,i1)", "y", "ReduceSum Transpose"),
        ("a=NHWC(x) y=ArgMax<axis=3,keepdims=0>(a)", "y", "ArgMax"),
        ("a=NHWC(x) y,z=Split<axis=3>(a,halves)", "y,z", "Transpose Split"),
        ("a=NHWC(x) y=Shape(a)", "y", "Shape Gather"),
    ],
)
def test_transposes_never_multiply(body, outputs, ops):
    check(model_of(X, body, outputs, **NUMBERS), ops)


def test_one_dimensional_convolutions_share_a_layout():
    def conv(source, name):
        return f"""{name}1=Unsqueeze({source},i1) {name}2=NCHW({name}1)
            {name}3=Conv<pads=[0,1,0,1]>({name}2,row)
            {name}4=NHWC({name}3) {name}5=Squeeze({name}4,i1) {name}=Add({name}5,c) """

    body = conv("x", "a") + "r=Relu(a) " + conv("r", "b") + "s=Add(r,b) " + conv("s", "y")
    graph = assert_simplify_keeps(model_of("float[n,7,4] x", body, **NUMBERS))
    assert (ops_of(graph).count("Transpose"), ops_of(graph).count("Add")) == (2, 1)


def test_causal_padding_joins_a_one_dimensional_convolution():
    body = "a=Pad(x,causal) u=Unsqueeze(a,i1) t=NCHW(u) y=Conv(t,row)"
    check(model_of("float[n,t,4] x", body, causal=[0, 2, 0, 0, 0, 0], **NUMBERS), "Transpose Unsqueeze Conv")


def test_three_dimensional_convolutions_share_a_layout():
    body = """p=Conv(x,cube) a=Transpose<perm=[0,2,3,4,1]>(p) r=Relu(a) b=Add(a,r)
        q=Transpose<perm=[0,4,1,2,3]>(b) y=Conv(q,cube)"""
    check(model_of("float[n,4,2,3,5] x", body, **NUMBERS), "Conv Relu Add Conv")


def test_an_image_changes_layout_before_its_arithmetic():
    body = "a=Div(x,k) b=Sub(a,c) t=NCHW(b) y=Conv<pads=[1,1,1,1]>(t,w)"
    graph = check(model_of("float[n,5,6,4] x", body, **NUMBERS), "Transpose Add Conv")
    assert graph.nodes[0].op == "Transpose"


def test_names_say_which_layout_a_tensor_is_in():
    graph = assert_simplify_keeps(between_convolutions("e=Add(a,c) b=Relu(e)"))
    assert [node.outputs[0].name for node in graph.nodes] == ["e__nchw", "q", "y"]


STEPS = [
    "{y}=Relu({a})", "{y}=Tanh({a})",
    "{y}=Add({a},{b})", "{y}=Mul({a},c)", "{y}=Sub(c,{a})", "{y}=Div({a},k)",
    "{y}=Transpose<perm={perm}>({a})", "{y}=Transpose<perm={perm}>({a})", "{y}=Softmax<axis={axis}>({a})",
    "{y}p=NCHW({a}) {y}q=Conv({y}p,w) {y}=NHWC({y}q)", "{y}=Gather<axis={axis}>({a},order)",
    "{y}m=ReduceMean({a},hw) {y}=Sub({b},{y}m)", "{y}m=ReduceMax<keepdims=0>({a},i1) {y}=Add({b},{y}m)",
    "{y}l,{y}r=Split<axis={axis}>({a},halves) {y}=Concat<axis={axis}>({y}r,{y}l)",
    "{y}s=Shape({b}) {y}f=Flatten<axis={axis}>({a}) {y}=Reshape({y}f,{y}s)",
    "{y}p=Pad({a},pads) {y}s=Shape({a}) {y}z=Sub({y}s,{y}s) {y}=Slice({y}p,{y}z,{y}s)",
    "{y}u=Unsqueeze({a},i1) {y}t=Transpose<perm=[0,4,1,2,3]>({y}u) {y}=ReduceSum<keepdims=0>({y}t,two)",
]  # fmt: skip


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs_keep_their_results(seed):
    rng, names, body = random.Random(seed), ["x"], ""
    for index in range(rng.randint(4, 16)):
        a, b, perm = rng.choice(names[-2:]), rng.choice(names), rng.sample(range(4), 4)
        body += rng.choice(STEPS).format(y=f"t{index}", a=a, b=b, perm=perm, axis=rng.randrange(-4, 4)) + " "
        names.append(f"t{index}")
    outputs = ",".join(dict.fromkeys([names[-1], rng.choice(names[1:])]))
    shape = rng.choice(["4,4,4,4", "n,4,4,4", "n,h,w,4"])
    model = model_of(f"float[{shape}] x", body, outputs, two=[2], **NUMBERS)
    graph = assert_simplify_keeps(model, sizes=[4])
    assert ops_of(graph).count("Transpose") <= [node.op_type for node in model.graph.node].count("Transpose")

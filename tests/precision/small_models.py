"""Small ONNX models to reduce, and data for them."""

from pathlib import Path

import numpy as np
import onnx

import tfgraft
from onnx_text import graph_of, run
from openvino_files import openvino_target
from tfgraft.files.onnx_file import save_onnx
from tfgraft_passes.shapes.infer import Inference

CENTRES = np.random.default_rng(0).standard_normal((10, 64), dtype=np.float32)


def normal(*shape, seed=0, scale=1.0):
    return (np.random.default_rng(seed).standard_normal(shape) * scale).astype("f4")


def clustered(count, seed):
    return CENTRES[np.random.default_rng(seed).integers(0, 10, count)] + normal(
        count, 64, seed=seed, scale=0.3
    )


def rotation(seed):
    return np.linalg.qr(normal(64, 64, seed=seed))[0]


def source(*args, **kwargs):
    graph = graph_of(*args, **kwargs)
    Inference(graph).finish()
    return save_onnx(graph, Path("source.onnx"), {})[0]


def classifier(outlier=1.0, offset=0.0):
    """Nearest centre, through four dense layers. `outlier` scales one input of `fragile`; `offset` shifts them all."""
    gain = np.float32([outlier] + [1] * 63)
    a, b, c = map(rotation, range(3))
    body = """[first] o=MatMul(x,a) t=Tanh(o) u=Mul(t,gain) p=Add(u,up) w=Abs(p) k=Sign(p) v=Mul(w,k)
        [fragile] m=MatMul(v,b) q=Sub(m,down) e=Softsign(q)
        [third] r=MatMul(e,c) [head] s=MatMul(r,d) y=Softmax(s)"""
    up = np.full(64, offset, "f4")
    kernels = {"a": a / 8, "b": b / gain[:, None], "c": c, "d": (a @ b @ c).T @ CENTRES.T * 2}
    return source("float[n,64] x", body, gain=gain, up=up, down=up @ kernels["b"], **kernels)


def convolutional():
    body = """[stem] a=Conv<pads=[1,1,1,1]>(x,k1,b1) b=Relu(a)
        [depthwise] c=Conv<pads=[1,1,1,1],group=32>(b,k2) d=Clip(c,zero,six)
        [project] e=Conv(d,k3,b3) f=Add(e,b) g=MaxPool<kernel_shape=[2,2],strides=[2,2]>(f)
        [wide] h=Conv(g,k4) i=Relu(h) j=Flatten(i) [head] y=Gemm(j,k5,b5)"""
    shapes = {
        "k1": (32, 3, 3, 3),
        "k2": (32, 1, 3, 3),
        "k3": (32, 32, 1, 1),
        "k4": (64, 32, 3, 3),
        "k5": (256, 4),
    }
    kernels = {name: normal(*x, seed=len(x) + x[0], scale=0.15) for name, x in shapes.items()}
    return source("float[n,3,8,8] x", body, b1=(32,), b3=(32,), b5=(4,), zero=0.0, six=6.0, **kernels)


def reduce(model, data=None, **options):
    return tfgraft.convert(model, "m.onnx", **options, **({} if data is None else {"data": data})).precision


def answers(path, x):
    if Path(path).suffix == ".onnx":
        return run(onnx.load(path), {"x": x})[0]
    with openvino_target() as target:
        return target.open(Path(path), has_loops=False).run({"x": x})["y"]


def column_errors(path, x):
    want = answers("source.onnx", x)
    return np.sqrt(np.mean((answers(path, x) - want) ** 2, 0)) / want.std(0)


def agreement(path):
    x = clustered(500, seed=2)
    return np.mean(answers(path, x).argmax(-1) == answers("source.onnx", x).argmax(-1))

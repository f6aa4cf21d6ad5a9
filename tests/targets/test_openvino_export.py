import sys
from contextlib import contextmanager

import numpy as np
import onnx
import pytest

from onnx_text import feeds_for, model_of, run
from openvino_files import openvino_target
from tfgraft.errors import ModelError, RequestError, UnsupportedError
from tfgraft.results import Port

pytest.importorskip("openvino")


@contextmanager
def opened(tmp_path, model, **options):
    onnx.save(onnx.shape_inference.infer_shapes(model), tmp_path / "m.onnx")
    with openvino_target(**options) as target:
        yield target.open(target.export(tmp_path / "m.onnx"), has_loops=True)


def assert_same_in_openvino(tmp_path, model, sizes=(2,)):
    with opened(tmp_path, model) as runner:
        for size in sizes:
            feeds = feeds_for(model, size)
            got = runner.run(feeds)
            for port, want in zip(model.graph.output, run(model, feeds, optimise=False), strict=True):
                want = np.asarray(want)
                assert (got[port.name].dtype, got[port.name].shape) == (want.dtype, want.shape), port.name
                np.testing.assert_allclose(got[port.name], want, atol=1e-4, err_msg=port.name)


def test_names_metadata_bounds_and_trace(tmp_path):
    body = "a=MatMul(x,w) y=Relu(a) same=Identity(y) copy=Identity(x)"
    model = model_of("float[n,3] x, int32[1] unused", body, "y,same,copy", w=(3, 4))
    metadata = {"tfgraft": '{"a": "<b> & é"}\n', "a key/with spaces": "1"}
    onnx.helper.set_model_props(model, metadata)
    feeds = feeds_for(model)
    with opened(tmp_path, model, bounds={"n": (1, 8)}) as runner:
        assert runner.inputs == [Port("x", "float32", (None, 3)), Port("unused", "int32", (1,))]
        assert [port.name for port in runner.outputs] == ["y", "same", "copy"]
        np.testing.assert_allclose(runner.run(feeds)["same"], run(model, feeds)[0], atol=1e-5)
        assert [row.op for row in runner.trace(feeds) if row.op != "Identity"] == ["MatMul", "Relu"]
        with pytest.raises(UnsupportedError, match="running the model"):
            runner.run(feeds_for(model, 9))
    with openvino_target() as target:
        assert target.contents(tmp_path / "m.xml").metadata == metadata
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.bin", "m.onnx", "m.xml"]


def test_resizes_that_openvino_would_get_wrong(tmp_path):
    forms = [
        f'mode="{mode}",coordinate_transformation_mode="{grid}",{flags}>(x,,{target})'
        for mode, grid, flags, target in [
            ("cubic", "half_pixel", "exclude_outside=1,cubic_coeff_a=-0.5", ",up"),
            ("cubic", "align_corners", "exclude_outside=1", ",down"),
            ("cubic", "asymmetric", "exclude_outside=1", "scales"),
            ("cubic", "half_pixel", "exclude_outside=1,antialias=1", ",down"),
            ("linear", "half_pixel", "exclude_outside=1,antialias=1", ",down"),
            ("linear", "pytorch_half_pixel", "antialias=1", ",down"),
        ]
    ]
    crop = 'coordinate_transformation_mode="tf_crop_and_resize",extrapolation_value=7.0>(x,box,,down)'
    forms += [f'mode="linear",{crop}', f'mode="nearest",{crop}']
    model = model_of(
        "float[1,2,h,11] x",
        " ".join(f"y{index}=Resize<{form}" for index, form in enumerate(forms)),
        ",".join(f"y{index}" for index in range(len(forms))),
        up=[1, 2, 20, 17],
        down=[1, 2, 4, 3],
        scales=np.float32([1, 1, 1.7, 0.6]),
        box=np.float32([0, 0, 0.1, 0.23, 1, 1, 0.83, 1.2]),
    )
    assert_same_in_openvino(tmp_path, model, sizes=(9, 14))


def test_a_loop_that_returns_its_input_and_starts_empty(tmp_path):
    body = """y,z=Loop(count,yes,x,empty)<body=b(int64 i,bool go,float[n] a,float[?] c)
        =>(bool go,float[n] a,float[?] longer){longer=Concat<axis=0>(c,a)}>"""
    model = model_of("float[n] x", body, "float[n] y,float[?] z", count=3, yes=True, empty=np.float32([]))
    assert_same_in_openvino(tmp_path, model)


def test_a_later_part_of_a_split_is_not_mistaken_for_the_first(tmp_path):
    body = "r=Relu(x) a,b=Split<num_outputs=2>(r) y=Cast<to=9>(a) z=Cast<to=9>(b)"
    assert_same_in_openvino(tmp_path, model_of("float[20] x", body, "y,z"))


def test_a_quotient_that_is_rounded_is_exact(tmp_path):
    model = model_of("float[n] x, float[n] z", "q=Div(x,z) y=Floor(q) s=Mul(q,z) again=Floor(s)", "y,again")
    x, z = (grid.ravel() for grid in np.meshgrid(*[np.arange(-1, 300, dtype=np.float32)] * 2))
    with opened(tmp_path, model) as runner, np.errstate(all="ignore"):
        got = runner.run({"x": x, "z": z})
        np.testing.assert_array_equal(got["y"], np.floor(x / z))
        np.testing.assert_array_equal(got["again"], np.floor(x / z * z))


def test_nan_and_infinity_can_be_masked(tmp_path):
    body = "a=Mul(x,two) n=IsNaN(a) y=Where(n,two,a) b=Neg(x) i=IsInf<detect_negative=0>(b) z=Where(i,two,b)"
    model, x = model_of("float[4] x", body, "y,z", two=2.0), np.float32([np.nan, np.inf, -np.inf, 3])
    with opened(tmp_path, model) as runner:
        np.testing.assert_array_equal(list(runner.run({"x": x}).values()), run(model, {"x": x}))


def test_a_reversed_dynamic_axis_can_be_cut_short(tmp_path):
    body = """a=Slice(x,last,far,first,last) s=Shape(a) n=Gather(s,zero)
        c=Cast<to=6>(n) d=Cast<to=7>(c) k=Max(d,zero) u=Reshape(k,last)
        b=Slice(a,first,u,first) y=Concat<axis=0>(x,b) z=Slice(x,starts,ends,both,steps)"""
    numbers = {"last": [-1], "far": [-(2**63) + 1], "first": [0], "both": [0, 1]}
    numbers |= {"starts": [5, -2], "ends": [-(2**63), 0], "steps": [-2, -1]}
    model = model_of("float[n,m] x", body, "y,z", zero=0, **numbers)
    assert_same_in_openvino(tmp_path, model, sizes=(3, 8))


def test_ties_selections_and_spectra(tmp_path):
    body = """s=Sign(x) top,order=TopK(s,k) r=Reshape(x,flat) keep=Greater(r,one) chosen=Compress(r,keep)
        d=Cast<to=11>(x) u=Unsqueeze(d,flat) spectrum=DFT(u) gate=HardSigmoid<alpha=0.16666667>(x)"""
    model = model_of("float[n,m] x", body, "order,chosen,spectrum,gate", k=[3], flat=[-1], one=1.0)
    assert_same_in_openvino(tmp_path, model, sizes=(4, 9))


def test_bad_requests_say_what_there_is(tmp_path, monkeypatch):
    with pytest.raises(RequestError, match=r"no device 'TPU'.*CPU"), openvino_target(device="TPU"):
        pass
    (tmp_path / "cut.xml").write_text("<net")
    with pytest.raises(ModelError, match=r"cut\.xml"), openvino_target() as target:
        target.open(tmp_path / "cut.xml", has_loops=False)
    monkeypatch.setitem(sys.modules, "openvino", None)
    with pytest.raises(RequestError, match=r"pip install --upgrade openvino"), openvino_target():
        pass

"""The pipeline: read, prepare, convert, operate, simplify, verify, export, deliver."""

from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from tfgraft.commands.from_onnx import port_of
from tfgraft.commands.judge import Judge, open_file, with_fixed_noise
from tfgraft.commands.operate import Operated, interface, operate, pass_errors, require_noise_kept
from tfgraft.errors import RequestError, suggestion
from tfgraft.files.onnx_file import data_path, save_onnx
from tfgraft.files.paths import Targets
from tfgraft.files.record import write_record
from tfgraft.files.staging import deliver, staged
from tfgraft.judge.feeder import Feeder
from tfgraft.judge.parity import Parity
from tfgraft.judge.ports import Converted
from tfgraft.precision.reduce import Sample as GuardSample
from tfgraft.precision.reduce import check_precision, reduce_precision
from tfgraft.request.job import Job, unpacked
from tfgraft.results import Result
from tfgraft.samples.generated import Bounds
from tfgraft.targets.openvino import export_openvino, require_openvino
from tfgraft.translate.unsupported import require_supported
from tfgraft_passes.graphs import walk
from tfgraft_passes.simplify.exact_resize import ExactResize
from tfgraft_passes.simplify.sweeps import simplify
from tfgraft_passes.surgery.bind_shapes import name_dynamic_dims


def convert_job(job: Job) -> Result:
    targets = Targets.of(job)
    check_precision(job.recipe, job.data is not None)
    with ExitStack() as stack:
        job = stack.enter_context(unpacked(job))
        folder = stack.enter_context(staged(targets.onnx))
        return _Conversion(job, targets, folder, stack).run()


class _Conversion:
    """Files are written to `folder`, under their final names, and delivered once they are right."""

    def __init__(self, job: Job, targets: Targets, folder: Path, stack: ExitStack) -> None:
        self.job, self.recipe, self.targets, self.stack = job, job.recipe, targets, stack
        self.onnx = folder / targets.onnx.name
        self.xml = folder / targets.xml.name if targets.xml else None
        self.scratch = folder / "scratch"
        self.scratch.mkdir()
        self.pool = stack.enter_context(ThreadPoolExecutor(2))
        self.has_loops = False

    def run(self) -> Result:
        job, recipe = self.job, self.recipe
        device = self.pool.submit(require_openvino, recipe.device) if self.xml else None
        operated = operate(job)
        require_noise_kept(recipe, operated)
        operated.run(job.passes)
        require_supported(operated.graph)
        bounds = self._bounds(operated)
        operated.run([ExactResize(), *interface(recipe)])
        if device:
            device.result()
        result = Result(job.name, operated.format, edits=operated.plan.edits, skipped=operated.skipped)
        judge = Judge(job, operated.plan, result)
        with judge.reporting_failure():
            # TensorFlow loads and runs the model while the file is simplified and written.
            started = self.pool.submit(self._start_reference, operated, bounds) if recipe.verify else None
            self._write(operated, result)
            exported = self.pool.submit(self._export, self.onnx, self.xml) if self.xml else None
            if started:
                self._verify(judge, operated, started, exported)
            elif exported:
                job.progress("Exporting to OpenVINO")
                exported.result()
        self._deliver(judge)
        return result

    def _bounds(self, operated: Operated) -> Bounds:
        """The bounds of each free axis, by input."""
        name_dynamic_dims(operated.graph)
        shapes = {tensor.name: tensor.shape or () for tensor in operated.graph.inputs}
        known = [dim for shape in shapes.values() for dim in shape if isinstance(dim, str)]
        for name, (low, high) in self.recipe.bounds.items():
            if name not in known:
                hint = suggestion(name, known) or f" The free ones are: {', '.join(known) or 'none'}."
                raise RequestError(f"--bounds {name}: no input has a dimension of that name.{hint}")
            if not 0 < low <= high:
                raise RequestError(f"--bounds {name}={low}..{high} is empty. Give the smallest size first.")
        return {
            (name, axis): self.recipe.bounds[dim]
            for name, shape in shapes.items()
            for axis, dim in enumerate(shape)
            if dim in self.recipe.bounds
        }

    def _start_reference(self, operated: Operated, bounds: Bounds) -> Parity:
        reference, is_reduced = operated.reference(self.scratch), self.recipe.precision != "fp32"
        parity = Parity(Feeder(reference, operated.plan, self.recipe, self.job.data, bounds, keep=is_reduced))
        parity.feeder.run_ahead()
        return parity

    def _write(self, operated: Operated, result: Result) -> None:
        self.job.progress("Simplifying")
        graph = operated.graph
        with pass_errors():
            simplify(graph)
        result.inputs, result.outputs = list(map(port_of, graph.inputs)), list(map(port_of, graph.outputs))
        self.has_loops = any(node.op in ("Loop", "Scan") for node in walk(graph))
        save_onnx(graph, self.onnx, write_record(self.recipe, result.edits))
        del operated.graph

    def _export(self, onnx: Path, xml: Path) -> None:
        export_openvino(onnx, xml, bounds=self.recipe.bounds)

    def _verify(
        self, judge: Judge, operated: Operated, started: Future[Parity], exported: Future[None] | None
    ) -> None:
        job = self.job
        job.progress("Verifying")
        files = {self.onnx: open_file(self.onnx, job, self.has_loops, self.stack)}
        parity = started.result()
        if exported and self.xml:
            job.progress("Exporting to OpenVINO")
            exported.result()
            files[self.xml] = open_file(self.xml, job, self.has_loops, self.stack)
        if (twin := with_fixed_noise(self.onnx, parity.feeder.reference, self.scratch)) != self.onnx:
            files[self.onnx] = open_file(twin, job, self.has_loops, self.stack)
            if self.xml:
                self._export(twin, twin.with_suffix(".xml"))
                files[self.xml] = open_file(twin.with_suffix(".xml"), job, self.has_loops, self.stack)
        converted = [Converted(path.name, *opened, operated.plan, {}) for path, opened in files.items()]
        judge.check(parity, converted)
        if self.recipe.precision != "fp32":
            samples = [
                GuardSample(*converted[0].as_file(feeds, expected)) for feeds, expected in parity.feeder.kept
            ]
            judge.result.precision = reduce_precision(self.onnx, self.xml, self.recipe, samples, job.progress)

    def _deliver(self, judge: Judge) -> None:
        xml = [self.xml, self.xml.with_suffix(".bin")] if self.xml else []
        files = [self.onnx, *filter(Path.exists, [data_path(self.onnx)]), *xml]
        moves = {file: self.targets.onnx.with_name(file.name) for file in files}
        judge.result.files = [*moves.values(), *filter(None, [self.recipe.report])]
        if report := self.recipe.report:
            page = self.stack.enter_context(staged(report)) / report.name
            page.write_bytes(judge.page())
            moves[page] = report
        deliver(moves)

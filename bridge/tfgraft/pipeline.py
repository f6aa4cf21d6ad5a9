"""The order of the stages.

read -> prepare -> translate -> operate -> simplify -> a file for each target
  |                                                          |
  +------ the user's own file ----> the judge <--- claims ---+
"""

import gc
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from tfgraft.errors import ParityError, RequestError, TfgraftError, UnsupportedError, own_faults
from tfgraft.files.onnx_file import save_onnx
from tfgraft.files.record import with_recorded_options, write_record
from tfgraft.files.staging import staged
from tfgraft.judge.judge import Judge
from tfgraft.operate.draft import Draft, pass_errors, port_of
from tfgraft.operate.interface import interface_passes
from tfgraft.operate.onnx_cuts import cut_onnx
from tfgraft.operate.own_passes import run_own_passes
from tfgraft.operate.surgery import bounds_by_axis, operate, require_noise_kept
from tfgraft.overview.onnx import onnx_steps
from tfgraft.overview.tensorflow import tensorflow_steps
from tfgraft.plan import Plan
from tfgraft.precision.reduce import reduce_precision, require_reducible, verify_reduced
from tfgraft.prepare.prepare import prepare
from tfgraft.questions import complete_choices
from tfgraft.report.outcome import deliver_result, reporting_failure
from tfgraft.request.job import Job
from tfgraft.results import Result
from tfgraft.runtimes import tensorflow
from tfgraft.runtimes.memory import give_back
from tfgraft.samples.files import stored_ranks
from tfgraft.sources.formats import read_source
from tfgraft.sources.source import OnnxSource, Source
from tfgraft.targets.known import runners_of, target_of, wanted_by
from tfgraft.targets.refusals import NeedsFixedSizesError
from tfgraft.targets.target import Target
from tfgraft.translate.translate import translate_prepared
from tfgraft.translate.unsupported import require_supported
from tfgraft_passes.graphs import has_loops
from tfgraft_passes.simplify.exact_resize import ExactResize
from tfgraft_passes.simplify.recurrent import FuseRecurrent
from tfgraft_passes.simplify.sweeps import simplify

_LARGE_BYTES = 2**26


def _intended_model(job: Job) -> Draft:
    """Read, prepare, translate and operate: from the user's file to the ONNX graph that they mean."""
    with own_faults():
        source = read_source(job)
    try:
        return _operated(source, job)
    except TfgraftError as error:
        if isinstance(source, Source) and source.is_newer and isinstance(error, UnsupportedError):
            error.args += (
                f"The installed TensorFlow {tensorflow.version()} is older than the model's. Upgrade it.",
            )
        if error.choices and not isinstance(source, OnnxSource):
            complete_choices(source, job, error)
        raise


def _operated(source: Source | OnnxSource, job: Job) -> Draft:
    with own_faults():
        if isinstance(source, OnnxSource):
            stored = source.graph.copy() if job.recipe.report else None
            prepared, draft = None, cut_onnx(source, job.recipe)
            steps = [] if stored is None else onnx_steps(stored, draft.plan)
        else:
            prepared = prepare(source, job.recipe, data_ranks=stored_ranks(job.data, job.recipe.labels))
            steps = tensorflow_steps(source, prepared) if job.recipe.report else []
            job.progress("Converting")
            graph = translate_prepared(prepared, job)
            draft = Draft(source.format, graph, prepared.plan, prepared.stored_shapes, prepared.skipped)
    draft.chosen, draft.steps = source.chosen, steps
    operate(draft, job.recipe, prepared)
    return draft


@contextmanager
def _blaming_runtime(judge: Judge, plan: Plan, files: Mapping[Target, Path]) -> Iterator[None]:
    """A right file that its runtime fails on is refused by node. Where fixed sizes would help, that is a question."""
    try:
        yield
    except ParityError:
        checked = zip(files.items(), judge.trials, judge.result.checks, strict=False)
        for (target, file), trial, check in checked:
            if check.passed or trial.worst is None:
                continue
            feeds = judge.feeder.first[0].feeds
            refusal = target.explain_failure(
                file, *map(trial.file.as_file, (feeds, trial.worst.sample.feeds))
            )
            if isinstance(refusal, NeedsFixedSizesError):
                refusal.offer({name: (port.shape, feeds[name].shape) for name, port in plan.inputs.items()})
            if refusal:
                raise refusal from None
        raise


def convert(job: Job) -> Result:
    recipe = job.recipe
    onnx = job.stack.enter_context(staged(job.output)) / job.output.name
    runtimes = job.stack.enter_context(ExitStack())
    targets = [target(recipe, runtimes) for target in wanted_by(recipe)]
    draft = _intended_model(job)
    require_noise_kept(draft, recipe)
    draft.run([FuseRecurrent(portable=any(target.needs_plain_cells for target in targets))])
    run_own_passes(draft, job)
    require_supported(draft.graph)
    bounds = bounds_by_axis(draft, recipe)
    draft.run([ExactResize(), *interface_passes(draft, recipe)])

    result = Result(
        job.name, draft.format, edits=draft.plan.edits, skipped=draft.skipped, chosen=draft.chosen
    )
    judge, is_reduced = Judge(job, draft.plan, result), recipe.precision != "fp32"
    with reporting_failure(judge, draft.steps), ThreadPoolExecutor(1) as aside, ThreadPoolExecutor() as pool:
        # TensorFlow loads and runs the model while the file is simplified, written and opened.
        if recipe.verify:
            loaded, started = (
                aside.submit(lambda: judge.reference),
                aside.submit(judge.start, bounds, is_reduced),
            )
        job.progress("Simplifying")
        with pass_errors():
            simplify(graph := draft.graph)
        if is_reduced:
            require_reducible(graph, job)
        result.inputs, result.outputs = [*map(port_of, graph.inputs)], [*map(port_of, graph.outputs)]
        written = save_onnx(graph, onnx, draft.metadata | write_record(recipe, result.edits))
        loops = has_loops(graph)
        del graph, draft.graph
        if sum(file.stat().st_size for file in written) > _LARGE_BYTES:
            gc.collect()  # the graphs are full of cycles, and hold the weights
            give_back()
        files = dict(zip(targets, pool.map(lambda target: target.export(onnx), targets), strict=True))
        if recipe.verify:
            loaded.result()
            converted = [judge.open(target, file, loops, onnx) for target, file in files.items()]
            started.result()
            with _blaming_runtime(judge, draft.plan, files):
                judge.check(converted)
            if is_reduced:
                result.precision = reduce_precision(judge, onnx, files, loops)
    runtimes.close()  # Windows cannot rename a file that is open
    deliver_result(
        judge, draft.steps, [path for target, file in files.items() for path in target.files(file)]
    )
    return result


def verify(job: Job) -> Result:
    """Check a file from any converter. Its record says only which model was meant: the edits are found afresh."""
    file = job.converted
    job.progress(f"Reading {file.name}")
    reader = target_of(file)(job.recipe, job.stack)
    contents = reader.contents(file)
    has_passes = bool(job.passes or job.recipe.passes)
    recipe = with_recorded_options(job.recipe, str(file), contents.metadata, has_passes)
    targets = [
        reader if isinstance(reader, kind) else kind(job.recipe, job.stack)
        for kind in runners_of(file, recipe)
    ]
    job = replace(job, recipe=recipe)
    draft = _intended_model(job)
    if has_passes:
        draft.run([FuseRecurrent()])
        run_own_passes(draft, job)
    draft.run(interface_passes(draft, recipe))
    del draft.graph

    result = Result(
        job.name, draft.format, edits=draft.plan.edits, skipped=draft.skipped, chosen=draft.chosen
    )
    judge = Judge(job, draft.plan, result)
    with reporting_failure(judge, draft.steps):
        for target in targets:
            target.require_readable(file)
        opened = [judge.open(target, file, contents.has_loops) for target in targets]
        converted = opened[0]
        result.inputs, result.outputs = converted.runner.inputs, converted.runner.outputs
        is_reduced = contents.is_reduced and job.recipe.precision != "fp32"
        if job.recipe.budget and not is_reduced:
            raise RequestError(f"--budget is for reduced files, and {file.name} is not one. Use --threshold.")
        judge.start(converted.bounds(), is_reduced)
        if is_reduced:
            for each in opened:
                verify_reduced(judge, each)
        else:
            judge.check(opened)
    deliver_result(judge, draft.steps, [])
    return result

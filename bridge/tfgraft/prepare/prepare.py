"""The order of the repairs, from a source's graph to a frozen inference graph."""

from collections.abc import Mapping

from tfgraft.errors import ModelError, some
from tfgraft.graph import kinds
from tfgraft.graph.effects import require_safe
from tfgraft.graph.ir import node_of
from tfgraft.plan import LiteFile, Plan, TracedFunction
from tfgraft.prepare.averages import weights_used
from tfgraft.prepare.batch_norm import restore_statistics
from tfgraft.prepare.branches import prune_branches, trim_bundles
from tfgraft.prepare.bypass import bypass_augmentation, bypass_layers
from tfgraft.prepare.coin_flips import flatten_coin_flips
from tfgraft.prepare.edits import confine, drop_orphaned_updates, prune
from tfgraft.prepare.evidence import targets, why_noise_is_for_training
from tfgraft.prepare.freeze import drop_control_edges, freeze, read_tables, require_trained, require_values
from tfgraft.prepare.inputs import use_defaults
from tfgraft.prepare.interface import Interface
from tfgraft.prepare.prepared import Prepared
from tfgraft.prepare.shapes import settle_shapes
from tfgraft.prepare.state import expose_state, freeze_quantisation_ranges, reseeded_noise
from tfgraft.prepare.switches import pin_switches
from tfgraft.prepare.upsampling import raise_upsampling
from tfgraft.request import limits
from tfgraft.request.recipe import Recipe
from tfgraft.sources.initialise import initialise_locals
from tfgraft.sources.source import Source
from tfgraft_passes.claims import BatchNorm
from tfgraft_passes.records import Skip


def prepare(
    source: Source, recipe: Recipe, *, data_ranks: Mapping[str, int] | None = None, load_weights: bool = True
) -> Prepared:
    """`data_ranks` are those of the user's samples, for inputs with no recorded shape."""
    if not source.graph.nodes:
        raise ModelError(
            "This checkpoint holds values but no graph. Give its .meta file or graph.pbtxt as MODEL, with "
            "--checkpoint; or build the model in Python, restore it, and pass it to tfgraft.convert."
        )
    if source.lacks_signature:
        raise ModelError(
            "The SavedModel holds no forward graph: it has no signature and no traced function. Build the model in "
            "Python, restore these values, and pass it to tfgraft.convert with an input_signature."
        )
    done = Prepared(graph := source.graph.copy(), Plan(source.original, source.names))
    interface = Interface(source, recipe, done)

    stored_outputs = done.results

    # Which branches run decides which inputs are needed.
    done.record(*pin_switches(source, graph, done.results, interface.given, recipe.keep_dropout))
    interface.add_declared_inputs()
    done.record(*use_defaults(graph, done.results, interface.given))
    prune_branches(graph, interface.draws)
    trim_bundles(graph, done.results)
    interface.require_live()
    done.record(*bypass_layers(graph, recipe.bypass, done.results))
    done.record(*bypass_augmentation(graph, done.results, recipe.keep_random))
    done.record(*flatten_coin_flips(graph, done.results))
    piped = interface.cut_pipelines()

    # The update ops are still in the graph, and lead to the moving statistics.
    # A Keras model was traced as `predict` runs it, so a batch norm that trains there is meant to. So is Lite's.
    is_keras = isinstance(source.original, TracedFunction) and source.original.model is not None
    if not (recipe.keep_batch_stats or is_keras or isinstance(source.original, LiteFile)):
        data = graph.value_dependents(map(node_of, done.inputs.values()))
        done.record(*restore_statistics(source, graph, done.results, data))
    done.record(*freeze_quantisation_ranges(graph, done.results))

    # Summaries, asserts, savers, losses, gradients and updates go.
    drop_orphaned_updates(graph)
    pairs = [pair for claim in done.plan.claims(BatchNorm).values() for pair in claim.pairs]
    repaired = {name for *_, updates in pairs for name in updates}
    confine(graph, done.ports, lambda node: node.name in repaired)
    expose_state(source, done)
    drop_control_edges(graph, done.ports)
    done.reseeded = reseeded_noise(graph)
    prune(graph, done.ports)
    require_safe(graph)
    limits.check_repeats(
        sum(x.value.size for x in graph.walk() if x.value is not None and not any(x.value.strides))
    )

    done.variables = graph.names_of(kinds.VARIABLES)
    done.record(*weights_used(source, done.variables, recipe.averaged_weights))
    done.is_declared = bool(source.outputs)
    if graph.holds(kinds.RANDOM):
        done.predicts_noise = bool(targets(source.graph, stored_outputs, graph.names_of(kinds.RANDOM)))
        done.training = None if done.predicts_noise else why_noise_is_for_training(source, done.plan)
    if unsaved := [x for x in done.variables if x in source.local_variables and x not in source.loaders]:
        done.record(Skip(some(unsaved, 2), "never saved, so the value is the initialiser's"))
    if load_weights:
        initialise_locals(source, done.variables, recipe.time_limit)
        require_values(source, done.variables)
        done.tables = read_tables(source, graph, recipe.time_limit)
    # What noise does can depend on the weights that it meets.
    freeze(source, graph, load_weights or graph.holds(kinds.RANDOM))
    require_trained(graph, done.variables)
    settle_shapes(done, interface.shapes, piped, data_ranks or {})
    if recipe.resize:
        done.record(*raise_upsampling(graph))
    prune(graph, done.ports)
    return done

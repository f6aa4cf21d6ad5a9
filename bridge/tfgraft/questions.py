"""Makes each answer to a question complete, by trying it and answering what would be asked next."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, zip_longest

from tfgraft.errors import Choice, TfgraftError, own_faults
from tfgraft.graph import kinds
from tfgraft.operate.draft import Draft
from tfgraft.operate.surgery import operate
from tfgraft.prepare.prepare import prepare
from tfgraft.request.job import Job
from tfgraft.sources.source import Source
from tfgraft.translate.translate import translate_prepared

_MOST_CHOICES, _MOST_FOLLOW_UPS = 12, 3


def complete_choices(source: Source, job: Job, question: TfgraftError) -> None:
    """Each answer's likeliest sequel comes first. One that leads to a dead end is left out.

    The likeliest stays even so, and says what is in its way: the others would give a model that was not meant.
    """
    choices = question.choices
    sequels = [
        islice(_sequels(source, job, choice, 0, choice is choices[0]), _MOST_CHOICES) for choice in choices
    ]
    complete = (choice for row in zip_longest(*sequels) for choice in row if choice)
    found = list(islice(complete, _MOST_CHOICES + 1)) or choices
    question.choices = found[:_MOST_CHOICES]
    if len(found) > _MOST_CHOICES:
        question.args += (f"Only the {_MOST_CHOICES} likeliest answers are listed.",)


def _sequels(
    source: Source, job: Job, choice: Choice, depth: int, must_stay: bool = False
) -> Iterator[Choice]:
    try:
        with own_faults():
            recipe = job.recipe.with_choice(choice)
            prepared = prepare(source, recipe, load_weights=False)
            if prepared.graph.holds(kinds.RANDOM):
                graph = translate_prepared(prepared, replace(job, recipe=recipe))
                operate(Draft(source.format, graph, prepared.plan, prepared.stored_shapes), recipe, prepared)
    except TfgraftError as error:
        if must_stay and not error.choices:
            yield Choice(choice.flags, f"{choice.means}, but then: {' '.join(error.args)}".removeprefix(", "))
        for more in error.choices if depth < _MOST_FOLLOW_UPS else ():
            both = Choice((*choice.flags, *more.flags), "; ".join(filter(None, (choice.means, more.means))))
            yield from _sequels(source, job, both, depth + 1, must_stay and more is error.choices[0])
    else:
        yield choice

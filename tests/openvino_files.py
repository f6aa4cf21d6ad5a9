"""Export and run OpenVINO files, as the pipeline does."""

from contextlib import ExitStack, contextmanager

from tfgraft.request.recipe import Recipe
from tfgraft.targets.openvino import OpenVino


@contextmanager
def openvino_target(**options):
    with ExitStack() as stack:
        yield OpenVino(Recipe(openvino=True, **options), stack)

"""Options that contradict each other, or that would have no effect."""

from tfgraft.errors import RequestError
from tfgraft.request.recipe import Recipe


def check_conversion(recipe: Recipe, has_data: bool) -> None:
    if not recipe.openvino and (recipe.bounds or "device" in recipe.model_fields_set):
        raise RequestError("--bounds and --device are for the OpenVINO files. Add --openvino.")
    if not recipe.verify and (has_data or recipe.thresholds):
        raise RequestError("--data and --threshold are for verification. Drop them, or drop --no-verify.")
    if recipe.precision == "fp32":
        if recipe.weights_only or recipe.budget:
            raise RequestError("--weights-only and --budget need --precision fp16 or --precision int8.")
    elif not recipe.verify:
        raise RequestError("The accuracy guard compares with TensorFlow. Drop --no-verify or --precision.")
    elif recipe.precision == "int8" and not recipe.weights_only and not has_data:
        raise RequestError(
            "int8 sets the range of each activation from real inputs, and random ones give wrong ranges. "
            "Pass --data, or --weights-only for int8 weights, which need no data."
        )

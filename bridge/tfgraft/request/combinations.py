"""Options that contradict each other, or that would have no effect."""

from tfgraft.errors import RequestError
from tfgraft.request.job import Job

_FOR_DATA = {"labels": "--labels", "image_size": "--image-size", "pixels": "--mean, --scale or --bgr"}
_FOR_VERIFYING = {
    "thresholds": "--threshold",
    "rtol": "--rtol",
    "atol": "--atol",
    "save_failing": "--save-failing",
}


def check_options(command: str, job: Job) -> None:
    recipe, has_data = job.recipe, job.data is not None
    given = recipe.model_dump(exclude_defaults=True).keys() | ({"data"} if has_data else set())
    for key in given & _FOR_DATA.keys() if command != "inspect" and not has_data else ():
        raise RequestError(f"{_FOR_DATA[key]} has no effect without --data. Give your samples, or drop it.")
    if (
        command == "verify"
        and "device" in given
        and job.converted.suffix != ".xml"
        and not recipe.wants_openvino
    ):
        raise RequestError("--device is for OpenVINO files. Drop it, or verify the .xml file.")
    if command != "convert":
        return
    if recipe.map:
        raise RequestError("`map` is for `verify`, on a file from another converter. Drop it.")
    if "openvino" in recipe.targets and "openvino" in recipe.model_fields_set and not recipe.openvino:
        raise RequestError("--target openvino contradicts --no-openvino. Drop one of them.")
    if not recipe.wants_openvino and (recipe.bounds or "device" in recipe.model_fields_set):
        raise RequestError("--bounds and --device are for the OpenVINO files. Add --openvino.")
    for key, flag in {"data": "--data", **_FOR_VERIFYING}.items():
        if key in given and not recipe.verify:
            raise RequestError(f"{flag} is for verification. Drop it, or drop --no-verify.")
    if recipe.precision == "fp32":
        if recipe.weights_only or recipe.budget:
            raise RequestError("--weights-only and --budget need --precision fp16 or --precision int8.")
    elif recipe.precision == "int8-dynamic" and recipe.weights_only:
        raise RequestError("int8-dynamic is a kind of arithmetic. For weights alone, use --precision int8.")
    elif not recipe.verify:
        raise RequestError("The accuracy guard compares with TensorFlow. Drop --no-verify or --precision.")

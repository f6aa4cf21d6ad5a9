"""Generated samples suit models that answer only some inputs."""

from tfgraft.results import Port
from tfgraft.samples.generated import Generator


def test_an_integer_that_is_an_offset_leaves_something_to_compare():
    ports = [Port("x", "float32", (2, None, 3)), Port("offset", "int32", ())]

    def run(feeds):
        assert feeds["x"].shape[1] < 100, "a longer input does not help, and may take long"
        return {"y": feeds["x"][:, 4 * feeds["offset"] + 4 :]}

    answers = [expected["y"] for _, expected in Generator(ports, {}).samples(run, lambda: False)]

    assert len(answers) > 1
    assert all(answer.size for answer in answers)

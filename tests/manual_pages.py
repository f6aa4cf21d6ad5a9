"""The steps of a page of the manual, and whether the output that it shows is what was printed."""

import re

STEP = re.compile(r"^```(sh|python)\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE)
# Releases, what depends on how the CPU rounds, and timings with the widths of their columns.
VARIES = re.compile(
    r"""\b\d+\.\d+\.\d+\b
    | (?<=:\ ) (worst\ error|exact|equal\ but\ for) .* | (fp32\ size,|Worst\ on:) .* | error\ before [^,]*
    | \ \ +(Runtime|TensorFlow|onnxruntime|OpenVINO)\ .*""",
    re.VERBOSE,
)


def shows(shown, printed):
    parts = re.split(r"(?m)^ *\.\.\.\n", VARIES.sub("", shown))
    return re.fullmatch("(?:.*\n)*".join(map(re.escape, parts)), VARIES.sub("", printed))

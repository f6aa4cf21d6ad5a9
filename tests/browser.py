"""Opens a report in Chromium, and uses it as a reader would."""

import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

HOSTILE = "<img src=x onerror=\"document.title='ran'\"><script>document.title='ran'</script>"
# The report lets no script run but its own, so this one works on it from outside a frame.
_DRIVER = """<!doctype html><meta charset="utf-8">
<iframe src="%s" width="1100" height="900"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document, all = (selector) => [...page.querySelectorAll(selector)];
  const texts = (selector) => all(selector).map((x) => x.textContent);
  const names = (selector) => texts(selector + " > title");
  const box = (name) => all(".box").find((x) => x.firstChild.textContent === name);
  const click = (x, detail = 1) => x.dispatchEvent(new MouseEvent("click", { bubbles: true, detail }));
  const find = (text) => {
    Object.assign(all("#search")[0], { value: text }).dispatchEvent(new Event("input"));
    all("#search")[0].dispatchEvent(new KeyboardEvent("keydown", { key: "Enter" }));
  };
  let answer;
  try { answer = (() => { %s })(); } catch (error) { answer = error.stack; }
  document.querySelector("pre").textContent = JSON.stringify(answer);
};
</script>"""


def in_browser(page, script):
    """What the script returns."""
    browser = shutil.which("chromium") or pytest.skip("needs chromium")
    driver = Path("driver.html").resolve()
    driver.write_text(_DRIVER % (page, script), "utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --user-data-dir=profile --dump-dom"
    flags += " --allow-file-access-from-files" + " --no-sandbox" * (os.geteuid() == 0)
    words = [browser, *flags.split(), driver.as_uri()]
    dom = subprocess.run(words, capture_output=True, text=True, timeout=120, check=True).stdout
    return json.loads(html.unescape(re.search("<pre>(.*?)</pre>", dom, re.DOTALL)[1]))

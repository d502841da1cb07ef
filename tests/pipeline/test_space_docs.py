"""The manual's scenarios are valid, and its tables name every parameter and variable."""

import re
from pathlib import Path

from radioloom.orbits import settings
from radioloom.orbits.elements import read_elements
from radioloom.pipeline import spectrum
from radioloom.pipeline.params import load_params
from radioloom.settings import Settings

DOCS = Path(__file__).resolve().parents[2] / "docs"


def test_the_papers_six_scenarios_and_the_other_examples_load(samples, tmp_path):
    scenarios = {}
    for example in re.findall(r"```yaml\n(.*?)```", (DOCS / "constellations.md").read_text(), re.DOTALL):
        (tmp_path / "params.yaml").write_text(example)
        scenarios |= load_params(tmp_path / "params.yaml").scenarios
    numbers = tuple(one.number for one in read_elements(samples / "paper_targets.csv"))
    for count in range(1, 7):
        scenario = scenarios[f"paper{count}"]
        assert (scenario.emitters.select or numbers) == numbers[: 3 * count]
        assert (scenario.frames - 1) * scenario.step_s == 36 * 3600


def test_every_parameter_and_variable_is_documented():
    pages = "".join(
        (DOCS / f"{page}.md").read_text() for page in ("constellations", "space-tools", "spectrum-store")
    )
    words = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", pages))))
    sections = [one for one in Settings.__subclasses__() if one.__module__ == settings.__name__]
    keys = {key for one in sections if one is not settings.Station for key in one.model_fields}
    assert keys | set(spectrum._VARIABLES) <= words

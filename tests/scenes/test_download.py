"""The real osmnx against a server on the loopback interface."""

import json
import re
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qs

import pytest

from radioloom.scenes.folder import list_scenes, read_scene
from radioloom.scenes.sources import download


@pytest.fixture
def overpass(monkeypatch):
    """Serves `replies` in turn, and the last one from then on."""
    state = SimpleNamespace(replies=[], requests=[], pauses=[])

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            query = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["data"][0]
            state.requests.append(
                SimpleNamespace(path=self.path, query=query, agent=self.headers["User-Agent"])
            )
            status, body, *headers = state.replies[min(len(state.requests), len(state.replies)) - 1]
            self.send_response(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(download, "time", SimpleNamespace(sleep=state.pauses.append))
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        state.url = f"http://127.0.0.1:{server.server_port}/api"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield state
        server.shutdown()


@pytest.fixture
def fetch(radioloom, overpass, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(check=False, **place):
        city = {"overpass_url": overpass.url} | (place or {"center": [48.2, 16.4], "size_m": 300})
        (tmp_path / "params.yaml").write_text(json.dumps({"cities": {"town": city}, "scenes": {"cells": 50}}))
        result = radioloom(
            "footprints", "--params", "params.yaml", "--city", "town", "-o", "town.parquet", check=check
        )
        assert {path.name for path in tmp_path.iterdir()} == {"params.yaml"} | (
            {"town.parquet"} if check else set()
        )
        return result.stderr

    return run


def corners(request):
    numbers = list(map(float, re.search(r"poly:'([^']*)'", request.query)[1].split()))
    return min(numbers[::2]), min(numbers[1::2]), max(numbers[::2]), max(numbers[1::2])


def test_a_download_gives_the_scene_that_the_same_file_gives(town, overpass, fetch, radioloom, tmp_path):
    overpass.replies = [(200, {"elements": town.blocks().elements})]
    resolver = socket.getaddrinfo
    fetch(check=True)
    (request,) = overpass.requests
    assert request.path == "/api/interpreter" and request.agent.startswith("radioloom/")
    assert "'building:part'" in request.query and socket.getaddrinfo is resolver
    assert corners(request) == pytest.approx(
        (*town.lon_lat(-150, -150)[::-1], *town.lon_lat(150, 150)[::-1]), abs=2e-5
    )
    radioloom("scenes", "town.parquet", "--params", "params.yaml", "--city", "town", "-o", "out")
    scenes = {scene.name: scene for scene in map(read_scene, list_scenes(tmp_path / "out"))}
    expected = town.scene(cells=50, cell_size_m=2)
    assert len(scenes) == 9 and scenes[expected.name] == expected and len(overpass.requests) == 1


def test_a_name_is_resolved_offline(new_town, overpass, fetch):
    overpass.replies = [(200, {"elements": new_town(center=(45.75, 4.85)).blocks().elements})]
    fetch(check=True, name="Lyon")
    assert corners(overpass.requests[0]) == pytest.approx((45.73, 4.82, 45.77, 4.87), abs=0.01)


def test_a_box_across_the_date_line_is_asked_for_in_two_halves(new_town, overpass, fetch):
    overpass.replies = [(200, {"elements": new_town(center=(-16.8, 180)).blocks().elements})]
    fetch(check=True, bbox={"south": -16.81, "west": 179.99, "north": -16.79, "east": -179.99})
    spans = sorted(corners(request)[1::2] for request in overpass.requests)
    assert spans == [pytest.approx((-180, -179.99), abs=1e-5), pytest.approx((179.99, 180), abs=1e-5)]


def test_a_partial_reply_is_never_used(town, overpass, fetch):
    overpass.replies = [
        (200, {"elements": town.blocks().elements, "remark": "runtime error: Query timed out"})
    ]
    assert re.search("partial reply.*timed out", fetch())


@pytest.mark.parametrize("status", [429, 504])
def test_retries_are_bounded(overpass, fetch, status):
    overpass.replies = [(status, "busy")]
    assert f"HTTP {status}" in fetch()
    assert len(overpass.requests) == 3 and overpass.pauses == [30, 30]


def test_a_busy_server_is_given_the_time_it_asks_for(town, overpass, fetch):
    overpass.replies = [
        (429, "", ("Retry-After", "7")),
        (504, ""),
        (200, {"elements": town.blocks().elements}),
    ]
    fetch(check=True)
    assert overpass.pauses == [7, 30]


@pytest.mark.parametrize(
    "reply",
    [(403, "Forbidden"), (200, "<html>Log in</html>"), (200, '{"elements": [{"ty'), (200, "[]"), (200, "{}")],
    ids=str,
)
def test_a_broken_reply_is_not_retried(overpass, fetch, reply):
    overpass.replies = [reply]
    assert "JSON" in fetch() and len(overpass.requests) == 1


def test_an_empty_area(overpass, fetch):
    overpass.replies = [(200, {"elements": []})]
    assert "has no buildings" in fetch()
    assert "swapped? The other way round, it is in Lyon" in fetch(center=[4.85, 45.75])


def test_no_network(overpass, fetch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        overpass.url = f"http://127.0.0.1:{closed.getsockname()[1]}/api"
        assert "Cannot reach Overpass" in fetch()
    assert not overpass.pauses


def test_a_huge_box_is_refused_before_any_request(overpass, fetch):
    assert "local extract" in fetch(bbox={"south": 40, "west": 0, "north": 50, "east": 10})
    assert not overpass.requests
